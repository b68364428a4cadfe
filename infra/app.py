import subprocess
import sys

from aws_cdk import App, Validations
from cdk_nag import AwsSolutionsChecks

from infra import bundle
from infra.options import read_options
from infra.stack import ZonalRiStack
from zonal_ri.errors import InputError


def main() -> None:
    app = App()
    try:
        options = read_options(app)
        ZonalRiStack(app, options, bundle.build(options.architecture))
    except (InputError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
    Validations.of(app).add_plugins(AwsSolutionsChecks(app))
    app.synth()


if __name__ == "__main__":
    main()
