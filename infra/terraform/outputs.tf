output "table_name" {
  description = "For --table, or the Helm chart's `table`."
  value       = aws_cloudformation_stack.this.outputs["TableName"]
}

output "reader_policy_arn" {
  description = "Attach it to the role of sync or consolidate, or to whatever else reads the ledger."
  value       = aws_cloudformation_stack.this.outputs["ReaderPolicyArn"]
}

output "scheduler_policy_arn" {
  description = "Attach it to a scheduler that claims."
  value       = aws_cloudformation_stack.this.outputs["SchedulerPolicyArn"]
}

output "stack_outputs" {
  description = "Every output of the stack, for the runbook."
  value       = aws_cloudformation_stack.this.outputs
}
