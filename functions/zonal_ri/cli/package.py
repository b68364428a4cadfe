import shutil
from pathlib import Path
from typing import Annotated

import typer

from zonal_ri.cli.options import Format, Output, needs_extra
from zonal_ri.cli.output import print_json, say
from zonal_ri.cli.streams import note
from zonal_ri.errors import InputError


def package(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="It is made if it does not exist.")],
    options: Annotated[
        list[str] | None,
        typer.Option("--context", "-c", metavar="NAME=VALUE", help="One of the stack's options. Repeatable."),
    ] = None,
    output: Output = Format.TABLE,
) -> None:
    context = {}
    for option in options or ():
        name, equals, value = option.partition("=")
        if not equals:
            raise InputError(f"-c {option}: write it as NAME=VALUE, such as architecture=x86_64")
        context[name.strip()] = value.strip()
    if not shutil.which("node"):
        raise InputError("the template is made by CDK's library, which needs Node 22 or newer on PATH")
    with needs_extra("cdk"):
        from zonal_ri_cdk.package import MOST_INLINE_BYTES, write_package

    template, code = write_package(folder, context, progress=note)
    if template.stat().st_size > MOST_INLINE_BYTES:
        note(
            f"The template is over {MOST_INLINE_BYTES:,} bytes, so it must go through S3 too: "
            "give `aws cloudformation deploy` --s3-bucket. The Terraform module does so itself."
        )
    if output is Format.JSON:
        print_json({"template": str(template), "code": str(code)})
    else:
        say(f"Wrote {template} and {code}.")
        say("Upload the zip to S3, and give its place as CodeBucket and CodeKey.")
