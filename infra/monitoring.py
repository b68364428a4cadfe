"""Alarms and a dashboard. docs/runbook.md has a section for each alarm."""

from aws_cdk import Duration
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_cloudwatch_actions as actions
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from infra.options import Options

MINUTE = Duration.minutes(1)


class Monitoring(Construct):
    def __init__(
        self,
        scope: Construct,
        name: str,
        *,
        table_name: str,
        sweep: lambda_.Function,
        instance_change: lambda_.Function,
        queue: sqs.Queue,
        dead_letters: sqs.Queue,
        options: Options,
    ) -> None:
        super().__init__(scope, name)

        def ours(metric: str, statistic: str) -> cloudwatch.Metric:
            return cloudwatch.Metric(
                namespace="ZonalRI",
                metric_name=metric,
                dimensions_map={"service": "zonal-ri", "ledger": table_name},
                statistic=statistic,
                period=MINUTE,
            )

        def if_any(name: str, metric: cloudwatch.Metric, description: str) -> cloudwatch.Alarm:
            return metric.create_alarm(
                self,
                name,
                alarm_description=description,
                threshold=1,
                evaluation_periods=1,
                treat_missing_data=cloudwatch.TreatMissingData.NOT_BREACHING,
            )

        sweeps = ours("CompleteSweeps", "Sum")
        # A batch with failed messages still "succeeds", so Lambda's own count is not enough.
        failures = {
            "RecountFailures": ours("Failures", "Sum").with_(period=Duration.minutes(5)),
            "SweepFailures": sweep.metric_errors(),
            "InstanceChangeFailures": instance_change.metric_errors(),
        }
        dead = dead_letters.metric_approximate_number_of_messages_visible()
        alarms = [
            sweeps.create_alarm(
                self,
                "StaleLedger",
                alarm_description="No sweep has completed, so pools are going stale and offer nothing.",
                comparison_operator=cloudwatch.ComparisonOperator.LESS_THAN_THRESHOLD,
                threshold=1,
                # An unchanged pool may already be a third of `max age` old when sweeps stop.
                evaluation_periods=max(2, options.max_age_seconds * 2 // 3 // 60),
                treat_missing_data=cloudwatch.TreatMissingData.BREACHING,
            ),
            *(
                if_any(name, metric, "The functions' logs name the cause.")
                for name, metric in failures.items()
            ),
            if_any("DeadLetters", dead, "A state-change message was malformed, or kept failing."),
        ]
        if options.alarm_topic_arn:
            notify = actions.SnsAction(sns.Topic.from_topic_arn(self, "Topic", options.alarm_topic_arn))
            for alarm in alarms:
                alarm.add_alarm_action(notify)
                alarm.add_ok_action(notify)

        graphs: dict[str, list[cloudwatch.IMetric]] = {
            "Slots": [ours("ReservedSlots", "Maximum"), ours("AvailableSlots", "Maximum")],
            "Sweeps and failures": [sweeps, *failures.values()],
            "Oldest queued event (s)": [queue.metric_approximate_age_of_oldest_message()],
        }
        self.dashboard = cloudwatch.Dashboard(
            self,
            "Dashboard",
            widgets=[
                [cloudwatch.AlarmStatusWidget(alarms=alarms, width=24, height=2)],
                [cloudwatch.GraphWidget(title=title, left=lines, width=8) for title, lines in graphs.items()],
            ],
        )
