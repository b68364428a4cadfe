"""Synthesizing the stack, and reading its template."""


def synthesize(folder, **context):
    from aws_cdk import App, assertions
    from aws_cdk.aws_lambda import Code

    from zonal_ri_cdk.options import read_options
    from zonal_ri_cdk.stack import empty_stack, fill

    app = App(context=context)
    options = read_options(app)
    stack = fill(empty_stack(app, options), options, Code.from_asset(str(folder)))
    return assertions.Template.from_stack(stack).to_json()["Resources"]


def of_type(resources, kind):
    return {name: r["Properties"] for name, r in resources.items() if r["Type"] == f"AWS::{kind}"}


def statements(resources, prefix):
    policies = of_type(resources, "IAM::Policy") | of_type(resources, "IAM::ManagedPolicy")
    (policy,) = (policy for name, policy in policies.items() if name.startswith(prefix))
    return policy["PolicyDocument"]["Statement"]


def actions(statement):
    return [statement["Action"]] if isinstance(statement["Action"], str) else statement["Action"]
