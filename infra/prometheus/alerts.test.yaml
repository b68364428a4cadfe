# promtool test rules alerts.test.yaml
rule_files: [../helm/zonal-ri/files/alerts.yaml]
tests:
  - name: a stale or missing ledger
    interval: 1m
    input_series:
      - {series: zonal_ri_ledger_fresh, values: 1x9 0x9 1x19 stale}
      - {series: 'zonal_ri_pool_stale{pool_id="p"}', values: 0x24 1x9 0x30}
    promql_expr_test:
      - &quiet {eval_time: 14m, expr: 'ALERTS{alertname="ZonalRiLedgerStale",alertstate="firing"}'}
      - &stale
        <<: *quiet
        eval_time: 16m
        exp_samples:
          - {labels: 'ALERTS{alertname="ZonalRiLedgerStale",alertstate="firing",severity="warning"}', value: 1}
      - {<<: *quiet, eval_time: 22m}
      - {<<: *stale, eval_time: 32m}
      - {<<: *quiet, eval_time: 38m}
      - {<<: *stale, eval_time: 47m}
  - name: idle for a whole hour
    interval: 1m
    input_series:
      - {series: 'zonal_ri_pool_available{pool_id="idle"}', values: 2x70}
      - {series: 'zonal_ri_pool_available{pool_id="busy"}', values: 1x30 0 1x40}
    alert_rule_test:
      - {eval_time: 59m, alertname: ZonalRiIdle}
      - eval_time: 61m
        alertname: ZonalRiIdle
        exp_alerts:
          - exp_labels: {pool_id: idle, severity: warning}
            exp_annotations: {summary: idle has had a free slot for an hour.}
  - name: one pool id in two accounts
    interval: 1m
    input_series:
      - {series: 'zonal_ri_pool_available{pool_id="p",account="111111111111"}', values: 2x70}
      - {series: 'zonal_ri_pool_available{pool_id="p",account="222222222222"}', values: 0x70}
    alert_rule_test:
      - eval_time: 61m
        alertname: ZonalRiIdle
        exp_alerts:
          - exp_labels: {pool_id: p, account: "111111111111", severity: warning}
            exp_annotations: {summary: p in 111111111111 has had a free slot for an hour.}
  - name: ends in 31, 29 and 6 days
    interval: 1m
    input_series:
      - {series: 'zonal_ri_pool_next_expiry_timestamp_seconds{pool_id="far"}', values: 2678400x5}
      - {series: 'zonal_ri_pool_next_expiry_timestamp_seconds{pool_id="month"}', values: 2505600x5}
      - {series: 'zonal_ri_pool_next_expiry_timestamp_seconds{pool_id="week"}', values: 518400x5}
    alert_rule_test:
      - eval_time: 2m
        alertname: ZonalRiExpiresIn30Days
        exp_alerts:
          - exp_labels: {pool_id: month, severity: info}
            exp_annotations: {summary: An RI of month ends within 30 days. zonal-ri renewals advises on it.}
      - eval_time: 2m
        alertname: ZonalRiExpiresIn7Days
        exp_alerts:
          - exp_labels: {pool_id: week, severity: warning}
            exp_annotations: {summary: An RI of week ends within 7 days. zonal-ri renewals advises on it.}
  - name: sync stops succeeding
    interval: 1m
    input_series:
      - {series: zonal_ri_sync_last_success_timestamp_seconds, values: 0+60x10 600x10}
    alert_rule_test:
      - {eval_time: 15m, alertname: ZonalRiSyncFailing}
      - eval_time: 18m
        alertname: ZonalRiSyncFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "sync has errors, so NodePool caps may be out of date. Read its log."}
  - name: a right is refused
    interval: 1m
    input_series:
      - {series: 'zonal_ri_sync_missing_right{right="lease"}', values: 0x4 1x10}
      - {series: 'zonal_ri_sync_missing_right{right="watch"}', values: 0x15}
    alert_rule_test:
      - {eval_time: 4m, alertname: ZonalRiMissingRight}
      - eval_time: 7m
        alertname: ZonalRiMissingRight
        exp_alerts:
          - exp_labels: {right: lease, severity: critical}
            exp_annotations:
              summary: RBAC refuses sync the lease, so NodePool caps may be out of date. Its log names the right.
  - name: single things go wrong
    interval: 1m
    input_series:
      - {series: 'zonal_ri_sync_conflict{nodepool="ours"}', values: _x4 1x10}
      - {series: 'zonal_ri_sync_unreadable_object{kind="DaemonSet", name="agent"}', values: 1x15}
      - {series: zonal_ri_ledger_damage, values: 0 1 0 0 2x11}
    alert_rule_test:
      - {eval_time: 3m, alertname: ZonalRiNodePoolConflict}
      - {eval_time: 7m, alertname: ZonalRiLedgerDamaged}
      - eval_time: 6m
        alertname: ZonalRiNodePoolConflict
        exp_alerts:
          - exp_labels: {nodepool: ours, severity: critical}
            exp_annotations: {summary: "NodePool ours is not labelled as ours, so its cap is not kept current."}
      - eval_time: 6m
        alertname: ZonalRiUnreadableObject
        exp_alerts:
          - exp_labels: {kind: DaemonSet, name: agent, severity: warning}
            exp_annotations: {summary: sync cannot read DaemonSet agent. Its log says why.}
      - eval_time: 10m
        alertname: ZonalRiLedgerDamaged
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The ledger holds something unreadable that no sweep has repaired. Run zonal-ri offerings.
  - name: money is lost for half an hour
    interval: 1m
    input_series:
      - {series: zonal_ri_refill_possible_saving, values: 1.052x20 0 1.052x40}
    alert_rule_test:
      - {eval_time: 40m, alertname: ZonalRiRefillWouldSave}
      - eval_time: 55m
        alertname: ZonalRiRefillWouldSave
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Idle slots could take paid nodes' pods, and save $1.052 an hour."}
  - name: moves wait for half an hour
    interval: 1m
    input_series:
      - {series: zonal_ri_refill_waiting_saving, values: 0.096x40}
    alert_rule_test:
      - {eval_time: 20m, alertname: ZonalRiSavingsWaiting}
      - eval_time: 35m
        alertname: ZonalRiSavingsWaiting
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Moves that may save $0.096 an hour wait for commitments to be read. sync's log says how.
  - name: a node outlives its RI, and another overhangs an allowance on purpose
    interval: 1m
    input_series:
      - {series: 'zonal_ri_paid_hourly_cost{pool_id="ended", overhang="false"}', values: 55.04x20}
      - {series: 'zonal_ri_paid_hourly_cost{pool_id="any-zone", overhang="true"}', values: 0.192x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: ZonalRiNodesPaidFor}
      - eval_time: 15m
        alertname: ZonalRiNodesPaidFor
        exp_alerts:
          - exp_labels: {severity: critical, pool_id: ended}
            exp_annotations:
              summary: Nodes that were launched into ended have lost their slots, and cost $55.04 an hour.
