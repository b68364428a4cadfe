"""The DynamoDB table: its item format, the reconciler's writes and the scheduler's client."""
