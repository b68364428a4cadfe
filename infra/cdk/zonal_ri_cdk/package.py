"""The stack as a plain template and a zip, which need neither CDK nor its bootstrap to deploy."""

import json
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from aws_cdk import App, BootstraplessSynthesizer, CfnParameter
from aws_cdk import aws_lambda as lambda_

from zonal_ri.errors import InputError
from zonal_ri.inventory.validation import validated
from zonal_ri_cdk import bundle
from zonal_ri_cdk.options import Options
from zonal_ri_cdk.stack import empty_stack, fill

MOST_INLINE_BYTES = 51_200  # CloudFormation reads a larger template only from S3

_AS_IN_CDK_JSON = {"@aws-cdk/aws-iam:minimizePolicies": True}
_READABLE_FILE = 0o100644 << 16  # Lambda runs as another user


def write_package(
    folder: Path, given: Mapping[str, str], progress: Callable[[str], None]
) -> tuple[Path, Path]:
    """Returns the paths of the template and the zip."""
    if unknown := given.keys() - Options.model_fields.keys():
        raise InputError(f"-c {min(unknown)}: the options are {', '.join(sorted(Options.model_fields))}")
    options = validated(Options, dict(given), "-c")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    folder.mkdir(parents=True, exist_ok=True)

    progress("Building the Lambdas' code")
    built = bundle.build(options.architecture)
    # Every resource repeats the tags, and indenting would double the size.
    text = json.dumps(template(options), separators=(",", ":")) + "\n"
    # Both are written aside first, so that a failure leaves an earlier pair as it was.
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        Path(scratch, "template.json").write_text(text)
        _zip(built, Path(scratch, "lambda.zip"))
        for name in ("template.json", "lambda.zip"):
            Path(scratch, name).replace(folder / name)
    return folder / "template.json", folder / "lambda.zip"


def template(options: Options) -> Mapping[str, object]:
    with tempfile.TemporaryDirectory() as assembly:
        app = App(outdir=assembly, context=_AS_IN_CDK_JSON, analytics_reporting=False)
        stack = empty_stack(app, options, synthesizer=BootstraplessSynthesizer())
        bucket = CfnParameter(stack, "CodeBucket", description="An S3 bucket in this Region", min_length=3)
        key = CfnParameter(
            stack, "CodeKey", description="Of lambda.zip. Change it when the zip changes", min_length=1
        )
        owner_tag = CfnParameter(
            stack,
            "OwnerTag",
            description="The key of a tag by which to split the use of the slots, such as team",
            default=options.owner_tag or "",
            max_length=128,
        )
        options = options.model_copy(update={"owner_tag": owner_tag.value_as_string})
        fill(stack, options, lambda_.Code.from_cfn_parameters(bucket_name_param=bucket, object_key_param=key))
        synthesized: Mapping[str, object] = app.synth().get_stack_by_name(stack.stack_name).template
        return synthesized


def _zip(folder: Path, target: Path) -> None:
    """It holds no times, so the same code gives the same bytes, and a plan shows no change."""
    with ZipFile(target, "w") as archive:
        for path in sorted(filter(Path.is_file, folder.rglob("*"))):
            entry = ZipInfo(path.relative_to(folder).as_posix())
            entry.external_attr = _READABLE_FILE
            entry.compress_type = ZIP_DEFLATED
            with path.open("rb") as source, archive.open(entry, "w") as packed:
                shutil.copyfileobj(source, packed)
