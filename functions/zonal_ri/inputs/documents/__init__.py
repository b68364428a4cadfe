"""Files from the AWS CLI and kubectl, as documents that are sorted by content."""
