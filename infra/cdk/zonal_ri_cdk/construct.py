"""The construct. Nothing in it has a fixed name, so several can share a stack or an account."""

from collections.abc import Mapping
from functools import reduce
from typing import Literal

import jsii
from aws_cdk import Acknowledgment, Aws, Duration, RemovalPolicy, Tags, Validations
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_events as events
from aws_cdk import aws_events_targets as targets
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_lambda_event_sources as sources
from aws_cdk import aws_logs as logs
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from zonal_ri.accounting.times import MAX_SKEW
from zonal_ri.handlers import backoff, patterns, timeouts
from zonal_ri.inventory.validation import validated
from zonal_ri.ledger import items
from zonal_ri_cdk import bundle
from zonal_ri_cdk.function import Handler, Shared
from zonal_ri_cdk.monitoring import Monitoring
from zonal_ri_cdk.options import Tuning

_DEFAULTS = Tuning()

# What `sync` and `consolidate` read beside the ledger. All of these only list.
_PLANNING_ACTIONS = [
    # The catalog.
    "ec2:DescribeAvailabilityZones",
    "ec2:DescribeInstanceTypeOfferings",
    "ec2:DescribeInstanceTypes",
    "ec2:DescribeSpotPriceHistory",
    "pricing:GetProducts",
    # The account's commitments, and the instances that use them.
    "ec2:DescribeCapacityReservations",
    "ec2:DescribeInstances",
    "ec2:DescribeReservedInstances",
    "ec2:DescribeReservedInstancesModifications",
    "savingsplans:DescribeSavingsPlanRates",
    "savingsplans:DescribeSavingsPlans",
    # Whether other accounts could be sharing those commitments.
    "organizations:DescribeOrganization",
    "organizations:ListAccounts",
]


class ZonalRi(Construct):
    """The ledger of the stack's account and Region, and all that keeps it current.

    `code` takes the place of the bundle, which is otherwise built during synthesis.
    """

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        permissions_boundary: iam.IManagedPolicy | None = None,
        encryption_key: kms.IKey | None = None,
        log_retention: logs.RetentionDays = logs.RetentionDays.ONE_MONTH,
        tags: Mapping[str, str] | None = None,
        alarm_topic: sns.ITopic | None = None,
        dashboard: bool = True,
        architecture: Literal["arm64", "x86_64"] = _DEFAULTS.architecture,
        max_age_seconds: int = _DEFAULTS.max_age_seconds,
        lag_seconds: int = _DEFAULTS.lag_seconds,
        sweep_memory_mb: int = _DEFAULTS.sweep_memory_mb,
        pool_metrics: bool = _DEFAULTS.pool_metrics,
        owner_tag: str | None = _DEFAULTS.owner_tag,
        code: lambda_.Code | None = None,
    ) -> None:
        super().__init__(scope, id)
        given = {
            "architecture": architecture,
            "max_age_seconds": max_age_seconds,
            "lag_seconds": lag_seconds,
            "sweep_memory_mb": sweep_memory_mb,
            "pool_metrics": pool_metrics,
            "owner_tag": owner_tag,
        }
        tuning = validated(Tuning, given, "ZonalRi")
        self._key = encryption_key
        self._rules: list[events.Rule] = []
        if encryption_key:
            _let_logs_use(encryption_key)
        if permissions_boundary:
            iam.PermissionsBoundary.of(self).apply(permissions_boundary)
        for key, value in (tags or {}).items():
            Tags.of(self).add(key, value)

        self.table = self._ledger()
        shared = Shared(
            code=code or lambda_.Code.from_asset(str(bundle.build(tuning.architecture))),
            table=self.table,
            tuning=tuning,
            log_retention=log_retention,
            encryption_key=encryption_key,
        )
        self.instance_change = self._instance_change(shared)
        self.sweep = self._sweep(shared)
        if tuning.owner_tag:
            self.sweep.add_environment("ZONAL_RI_OWNER_TAG", tuning.owner_tag)
        self.queue, self.dead_letter_queue = self._queue_events(self.instance_change, tuning)
        self._trigger(self.sweep)
        self.dashboard = Monitoring(
            self,
            "Monitoring",
            table_name=self.table.table_name,
            sweep=self.sweep,
            sweep_log_group=self.sweep.log_group.log_group_name,
            instance_change=self.instance_change,
            queue=self.queue,
            dead_letters=self.dead_letter_queue,
            rules=self._rules,
            max_age_seconds=tuning.max_age_seconds,
            topic=alarm_topic,
            dashboard=dashboard,
        ).dashboard
        # For roles that are made elsewhere, such as a pod's. A new description would replace the policy.
        self.reader_policy = self._policy("Reader", "Read a zonal-ri ledger", self._to_plan())
        self.scheduler_policy = self._policy("Scheduler", "Read and claim zonal-ri slots", self._to_claim())
        _acknowledge_listing(self.reader_policy)

    def grant_read(self, grantee: iam.IGrantable, *, ledger_only: bool = False) -> iam.Grant:
        """All that `sync` and `consolidate` read: the ledger, the catalog and the account's commitments.

        `ledger_only` leaves the offerings, the out-of-capacity marks and the history.
        """
        if ledger_only:
            return _grant(grantee, self._to_read())
        return _grant(grantee, self._to_plan())

    def grant_claim(self, grantee: iam.IGrantable) -> iam.Grant:
        """For a scheduler: it reads the ledger, claims, releases and marks, and says what its work saves."""
        return _grant(grantee, self._to_claim())

    def _instance_change(self, shared: Shared) -> lambda_.Function:
        return Handler(
            self,
            "InstanceChange",
            module="instance_change",
            shared=shared,
            timeout=Duration.seconds(timeouts.INSTANCE_CHANGE),
            memory_mb=512,
            ec2_actions=["ec2:DescribeInstances"],
            table_actions=["dynamodb:GetItem", "dynamodb:UpdateItem"],
        ).function

    def _sweep(self, shared: Shared) -> lambda_.Function:
        return Handler(
            self,
            "Sweep",
            module="sweep",
            shared=shared,
            timeout=Duration.seconds(timeouts.SWEEP),
            memory_mb=shared.tuning.sweep_memory_mb,
            ec2_actions=[
                "ec2:DescribeAvailabilityZones",
                "ec2:DescribeInstances",
                "ec2:DescribeReservedInstances",
                "ec2:DescribeReservedInstancesModifications",
            ],
            table_actions=["dynamodb:DeleteItem", "dynamodb:Query", "dynamodb:UpdateItem"],
        ).function

    def _ledger(self) -> dynamodb.Table:
        table = dynamodb.Table(
            self,
            "Ledger",
            partition_key=dynamodb.Attribute(name="pk", type=dynamodb.AttributeType.STRING),
            sort_key=dynamodb.Attribute(name="sk", type=dynamodb.AttributeType.STRING),
            billing_mode=dynamodb.BillingMode.PAY_PER_REQUEST,
            time_to_live_attribute="ttl",  # collects old marks and history; no reader relies on it
            encryption_key=self._key,
            removal_policy=RemovalPolicy.DESTROY,
        )
        Validations.of(table).acknowledge(
            Acknowledgment(
                id="AwsSolutions-DDB3",
                reason="A sweep rebuilds the counts, and a restored one would be wrong. History is advisory.",
            )
        )
        return table

    def _queue_events(self, function: lambda_.Function, tuning: Tuning) -> tuple[sqs.Queue, sqs.Queue]:
        dead_letters = sqs.Queue(
            self,
            "DeadLetters",
            enforce_ssl=True,
            encryption_master_key=self._key,
            retention_period=Duration.days(14),
        )
        queue = sqs.Queue(
            self,
            "Events",
            enforce_ssl=True,
            encryption_master_key=self._key,
            visibility_timeout=Duration.seconds(6 * timeouts.INSTANCE_CHANGE),
            dead_letter_queue=sqs.DeadLetterQueue(
                queue=dead_letters,
                max_receive_count=backoff.receives_to_outlast(tuning.lag_seconds + MAX_SKEW / 1000),
            ),
        )
        _deliver(self._rule("InstanceChanges", patterns.INSTANCE_CHANGE), queue)
        # No batching window, which can hold an event for 20 s. Few writers, to spare EC2's shared throttle.
        function.add_event_source(
            sources.SqsEventSource(queue, batch_size=10, max_concurrency=2, report_batch_item_failures=True)
        )
        return queue, dead_letters

    def _trigger(self, sweep: lambda_.Function) -> None:
        # An event, not a custom resource: a failing first sweep must not roll the stack back.
        deployed = {
            "source": ["aws.cloudformation"],
            "detail-type": ["CloudFormation Stack Status Change"],
            "detail": {
                "stack-id": [Aws.STACK_ID],
                "status-details": {"status": ["CREATE_COMPLETE", "UPDATE_COMPLETE"]},
            },
        }
        every_minute = events.Rule(self, "EveryMinute", schedule=events.Schedule.rate(Duration.minutes(1)))
        self._rules.append(every_minute)
        for rule in (every_minute, self._rule("RiCalls", patterns.RI_CALL), self._rule("Deployed", deployed)):
            rule.add_target(targets.LambdaFunction(sweep))
        # The next minute's sweep is the retry.
        sweep.configure_async_invoke(retry_attempts=0, max_event_age=Duration.minutes(1))

    def _rule(self, name: str, pattern: Mapping[str, object]) -> events.Rule:
        """A bus can also carry events forwarded from other accounts and Regions."""
        fields = {key.replace("-", "_"): value for key, value in pattern.items()}
        here = events.EventPattern(account=[Aws.ACCOUNT_ID], region=[Aws.REGION], **fields)  # type: ignore[arg-type]
        rule = events.Rule(self, name, event_pattern=here)
        self._rules.append(rule)
        return rule

    def _allow(self, action: str, *partitions: str) -> iam.PolicyStatement:
        keys = {"dynamodb:LeadingKeys": list(partitions)}
        return iam.PolicyStatement(
            actions=[action], resources=[self.table.table_arn], conditions={"ForAllValues:StringEquals": keys}
        )

    def _to_read(self) -> list[iam.PolicyStatement]:
        statements = [self._allow("dynamodb:Query", items.PUBLIC, items.MARKS, items.HISTORY)]
        if self._key:
            through_dynamodb = {"StringLike": {"kms:ViaService": "dynamodb.*"}}
            statements.append(
                iam.PolicyStatement(
                    actions=["kms:Decrypt"], resources=[self._key.key_arn], conditions=through_dynamodb
                )
            )
        return statements

    def _to_plan(self) -> list[iam.PolicyStatement]:
        return [*self._to_read(), iam.PolicyStatement(actions=_PLANNING_ACTIONS, resources=["*"])]

    def _to_claim(self) -> list[iam.PolicyStatement]:
        written = (items.PUBLIC, items.MARKS, items.ELSEWHERE)
        return [*self._to_read(), self._allow("dynamodb:UpdateItem", *written)]

    def _policy(
        self, name: str, description: str, statements: list[iam.PolicyStatement]
    ) -> iam.ManagedPolicy:
        return iam.ManagedPolicy(self, name, description=description, statements=statements)


@jsii.implements(events.IRuleTarget)
class _QueueTarget:
    """It grants nothing. CDK's own target would open an encrypted queue to the rules of every account."""

    def __init__(self, queue: sqs.Queue) -> None:
        self._queue = queue

    def bind(self, rule: object, id: str | None = None) -> events.RuleTargetConfig:
        return events.RuleTargetConfig(arn=self._queue.queue_arn, target_resource=self._queue)


def _deliver(rule: events.Rule, queue: sqs.Queue) -> None:
    """Send the rule's events to the queue, and let no other rule do so."""
    rule.add_target(_QueueTarget(queue))
    eventbridge = iam.ServicePrincipal("events.amazonaws.com")
    queue.add_to_resource_policy(
        iam.PolicyStatement(
            principals=[eventbridge],
            actions=["sqs:SendMessage"],
            resources=[queue.queue_arn],
            conditions={"ArnEquals": {"aws:SourceArn": rule.rule_arn}},
        )
    )
    if key := queue.encryption_master_key:
        # The key cannot name the rule, which depends on the queue, which depends on the key.
        key.add_to_resource_policy(
            iam.PolicyStatement(
                principals=[eventbridge],
                actions=["kms:Decrypt", "kms:GenerateDataKey*"],
                resources=["*"],
                conditions={"StringEquals": {"aws:SourceAccount": Aws.ACCOUNT_ID}},
            )
        )


def _acknowledge_listing(policy: iam.ManagedPolicy) -> None:
    Validations.of(policy).acknowledge(
        Acknowledgment(
            id="AwsSolutions-IAM5[Resource::*]",
            reason="These actions list a whole account or the price list, so no resource can be named.",
        )
    )


def _grant(grantee: iam.IGrantable, statements: list[iam.PolicyStatement]) -> iam.Grant:
    grants = (
        iam.Grant.add_to_principal(
            grantee=grantee, actions=each.actions, resource_arns=each.resources, conditions=each.conditions
        )
        for each in statements
    )
    return reduce(iam.Grant.combine, grants)


def _let_logs_use(key: kms.IKey) -> None:
    """CDK adds what SQS needs, but not this. An imported key's policy is left as it is."""
    our_groups = f"arn:{Aws.PARTITION}:logs:{Aws.REGION}:{Aws.ACCOUNT_ID}:log-group:*"
    key.add_to_resource_policy(
        iam.PolicyStatement(
            principals=[iam.ServicePrincipal(f"logs.{Aws.REGION}.amazonaws.com")],
            actions=["kms:Encrypt", "kms:Decrypt", "kms:ReEncrypt*", "kms:GenerateDataKey*", "kms:Describe*"],
            resources=["*"],
            conditions={"ArnLike": {"kms:EncryptionContext:aws:logs:arn": our_groups}},
        )
    )
