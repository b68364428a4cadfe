"""The CDK app. Not part of the wheel."""
