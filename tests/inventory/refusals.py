"""AWS refusing some of the calls that read an account."""

from zonal_ri.sandbox.refusals import refusal


def refusing(code, action, times=1000):
    """A hook for either `Ec2Api.before` or `OrganizationModel.before`."""
    left = iter(range(times))

    def before(*call):
        if action in call and next(left, None) is not None:
            raise refusal(code)

    return before
