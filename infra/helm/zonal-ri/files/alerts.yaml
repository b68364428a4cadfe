groups:
  - name: zonal-ri
    rules:
      - alert: ZonalRiLedgerStale
        expr: min(zonal_ri_ledger_fresh) == 0 or max(zonal_ri_pool_stale) == 1 or absent(zonal_ri_ledger_fresh)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The ledger is stale, unreachable or not scraped, so free RIs are not offered.
      - alert: ZonalRiIdle
        expr: max by (account, pool_id) (zonal_ri_pool_available) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pool_id }}{{ with $labels.account }} in {{ . }}{{ end }} has had a free slot for an hour."
      - alert: ZonalRiExpiresIn30Days
        expr: min by (account, pool_id) (zonal_ri_pool_next_expiry_timestamp_seconds) - time() < 30 * 86400 >= 7 * 86400
        labels: {severity: info}
        annotations:
          summary: "An RI of {{ $labels.pool_id }}{{ with $labels.account }} in {{ . }}{{ end }} ends within 30 days. zonal-ri renewals advises on it."
      - alert: ZonalRiExpiresIn7Days
        expr: min by (account, pool_id) (zonal_ri_pool_next_expiry_timestamp_seconds) - time() < 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: "An RI of {{ $labels.pool_id }}{{ with $labels.account }} in {{ . }}{{ end }} ends within 7 days. zonal-ri renewals advises on it."
      - alert: ZonalRiSyncFailing
        expr: time() - max(zonal_ri_sync_last_success_timestamp_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: sync has errors, so NodePool caps may be out of date. Read its log.
      - alert: ZonalRiMissingRight
        expr: max by (right) (zonal_ri_sync_missing_right) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "RBAC refuses sync the {{ $labels.right }}, so NodePool caps may be out of date. Its log names the right."
      - alert: ZonalRiNodePoolConflict
        expr: max by (nodepool) (zonal_ri_sync_conflict) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "NodePool {{ $labels.nodepool }} is not labelled as ours, so its cap is not kept current."
      - alert: ZonalRiUnreadableObject
        expr: max by (kind, name) (zonal_ri_sync_unreadable_object) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "sync cannot read {{ $labels.kind }} {{ $labels.name }}. Its log says why."
      - alert: ZonalRiLedgerDamaged
        expr: max(zonal_ri_ledger_damage) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The ledger holds something unreadable that no sweep has repaired. Run zonal-ri offerings.
      - alert: ZonalRiRefillWouldSave
        expr: max(zonal_ri_refill_possible_saving) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Idle slots could take paid nodes' pods, and save ${{ $value }} an hour."
      - alert: ZonalRiSavingsWaiting
        expr: max(zonal_ri_refill_waiting_saving) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Moves that may save ${{ $value }} an hour wait for commitments to be read. sync's log says how."
      - alert: ZonalRiNodesPaidFor
        # An unknown price is NaN, which is not 0 either.
        expr: max by (pool_id) (zonal_ri_paid_hourly_cost{overhang="false"}) != 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Nodes that were launched into {{ $labels.pool_id }} have lost their slots, and cost ${{ $value }} an hour."
