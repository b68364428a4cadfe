"""Alarms and a dashboard. docs/runbook.md says what to do for each alarm."""

from collections.abc import Sequence

from aws_cdk import Duration
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_cloudwatch_actions as actions
from aws_cdk import aws_events as events
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sqs as sqs
from constructs import Construct

MINUTE = Duration.minutes(1)
FIVE_MINUTES = Duration.minutes(5)


def _from_log(log_group: str, title: str, field: str, width: int) -> cloudwatch.LogQueryWidget:
    """A query is paid for only while someone looks, and a metric every month."""
    return cloudwatch.LogQueryWidget(
        title=title,
        log_group_names=[log_group],
        query_lines=[f"filter ispresent({field})", f"stats avg({field}) by bin(5m)"],
        view=cloudwatch.LogQueryVisualizationType.LINE,
        width=width,
    )


class Monitoring(Construct):
    def __init__(
        self,
        scope: Construct,
        name: str,
        *,
        table_name: str,
        sweep: lambda_.Function,
        sweep_log_group: str,
        instance_change: lambda_.Function,
        queue: sqs.Queue,
        dead_letters: sqs.Queue,
        rules: Sequence[events.Rule],
        max_age_seconds: int,
        topic: sns.ITopic | None,
        dashboard: bool,
    ) -> None:
        super().__init__(scope, name)

        def ours(metric: str, statistic: str, period: Duration = MINUTE) -> cloudwatch.Metric:
            return cloudwatch.Metric(
                namespace="ZonalRI",
                metric_name=metric,
                dimensions_map={"service": "zonal-ri", "ledger": table_name},
                statistic=statistic,
                period=period,
            )

        sweeps = ours("CompleteSweeps", "Sum")
        # A batch with failed messages still "succeeds", so Lambda's own count is not enough.
        failures = ours("Failures", "Sum", FIVE_MINUTES)
        anomalies = ours("Anomalies", "Sum", FIVE_MINUTES)
        dead = dead_letters.metric_approximate_number_of_messages_visible()
        alarms = [
            self._stale_alarm(sweeps, max_age_seconds),
            self._alarm_on_any("RecountFailures", failures, "The functions' logs name the cause."),
            self._function_alarm("SweepFailures", sweep),
            self._function_alarm("InstanceChangeFailures", instance_change),
            self._alarm_on_any("DeadLetters", dead, "A state-change message was malformed, or kept failing."),
            self._alarm_on_any(
                "Anomalies",
                anomalies,
                "A sweep left out or repaired something damaged, or saw a wrong clock. Its log says what.",
            ),
            *map(self._delivery_alarm, rules),
        ]
        if topic:
            notify = actions.SnsAction(topic)
            for alarm in alarms:
                alarm.add_alarm_action(notify)
                alarm.add_ok_action(notify)
        self.dashboard: cloudwatch.Dashboard | None = None
        if not dashboard:
            return

        functions = {"Sweep": sweep, "InstanceChange": instance_change}
        errors = [function.metric_errors(label=f"{label} errors") for label, function in functions.items()]
        graphs: dict[str, list[cloudwatch.IMetric]] = {
            "Slots": [ours("ReservedSlots", "Maximum"), ours("AvailableSlots", "Maximum")],
            "Sweeps and failures": [sweeps, failures, *errors],
            "Oldest queued event (s)": [queue.metric_approximate_age_of_oldest_message()],
            "Left out or repaired": [anomalies],
            "Longest invocation (ms)": [
                function.metric_duration(statistic="Maximum", label=label)
                for label, function in functions.items()
            ],
        }
        self.dashboard = cloudwatch.Dashboard(
            self,
            "Dashboard",
            widgets=[
                [cloudwatch.AlarmStatusWidget(alarms=alarms, width=24, height=2)],
                [
                    _from_log(sweep_log_group, "Idle cost, USD an hour", "idle_hourly_cost", width=16),
                    _from_log(
                        sweep_log_group, "Pools left out: cost unknown", "pools_of_unknown_cost", width=8
                    ),
                ],
                [cloudwatch.GraphWidget(title=title, left=lines, width=8) for title, lines in graphs.items()],
            ],
        )

    def _stale_alarm(self, sweeps: cloudwatch.Metric, max_age_seconds: int) -> cloudwatch.Alarm:
        # Faced with a gap, CloudWatch looks further back and finds the last good sweeps, so it would
        # fire minutes late. FILL turns each silent minute into a 0.
        every_minute = cloudwatch.MathExpression(
            expression="FILL(sweeps, 0)",
            using_metrics={"sweeps": sweeps},
            label="Complete sweeps",
            period=MINUTE,
        )
        # An unchanged pool may already be a third of `max age` old when sweeps stop.
        minutes_until_stale = max_age_seconds * 2 // 3 // 60
        return every_minute.create_alarm(
            self,
            "StaleLedger",
            alarm_description="No sweep has completed, so pools are going stale and offer nothing.",
            comparison_operator=cloudwatch.ComparisonOperator.LESS_THAN_THRESHOLD,
            threshold=1,
            # Never one minute alone: the latest reads 0 until its sweep's metric has arrived.
            evaluation_periods=max(2, minutes_until_stale),
            treat_missing_data=cloudwatch.TreatMissingData.BREACHING,
        )

    def _function_alarm(self, name: str, function: lambda_.Function) -> cloudwatch.Alarm:
        # Lambda dates an error from the start of its invocation. A timeout is minutes old when it is
        # published, and could already have left a single five-minute period.
        return self._alarm_on_any(
            name,
            function.metric_errors(period=FIVE_MINUTES),
            "The function raised, timed out or ran out of memory. Only the first of these logs an ERROR.",
            periods=2,
        )

    def _delivery_alarm(self, rule: events.Rule) -> cloudwatch.Alarm:
        given_up = cloudwatch.Metric(
            namespace="AWS/Events",
            metric_name="FailedInvocations",
            dimensions_map={"RuleName": rule.rule_name},
            statistic="Sum",
            period=FIVE_MINUTES,
        )
        description = "EventBridge could not deliver an event of this rule, and dropped it."
        return self._alarm_on_any(f"{rule.node.id}Undelivered", given_up, description)

    def _alarm_on_any(
        self, name: str, metric: cloudwatch.Metric, description: str, periods: int = 1
    ) -> cloudwatch.Alarm:
        return metric.create_alarm(
            self,
            name,
            alarm_description=description,
            threshold=1,
            evaluation_periods=periods,
            datapoints_to_alarm=1,
            treat_missing_data=cloudwatch.TreatMissingData.NOT_BREACHING,
        )
