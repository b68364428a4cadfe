"""zonal-ri in a CDK app of your own. It needs the `cdk` extra and Node, and neither a clone nor Docker."""

from aws_cdk import App, CfnOutput, Stack
from aws_cdk import aws_iam as iam

from zonal_ri_cdk import ZonalRi

app = App()
stack = Stack(app, "Platform")
slots = ZonalRi(stack, "Slots", architecture="arm64", tags={"team": "ml-platform"})

# A role for `karpenter sync`, which EKS Pod Identity can assume. It reads the ledger, the
# catalog and the account's commitments, and claims the slots that its NodePools launch into.
pods = iam.ServicePrincipal("pods.eks.amazonaws.com").with_session_tags()
sync = iam.Role(stack, "Sync", assumed_by=pods)
slots.grant_read(sync)
slots.grant_claim(sync)

# A scheduler of your own reads the ledger, and claims.
slots.grant_claim(iam.Role(stack, "Scheduler", assumed_by=pods))

CfnOutput(stack, "TableName", value=slots.table.table_name)
CfnOutput(stack, "SyncRoleArn", value=sync.role_arn)
app.synth()
