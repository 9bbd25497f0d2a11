# Prometheus alert rules for Pawl. List this file under `rule_files`, and scrape Pawl as job `pawl`.
groups:
  - name: pawl
    rules:
      - alert: PawlDown
        expr: up{job="pawl"} == 0 or absent(up{job="pawl"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Pawl does not answer, so nothing watches its pipeline.

      - alert: PawlCannotReadKafka
        expr: max by (pipeline) (pawl_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} cannot read its state from Kafka."

      # Gaps, repeats, lag, stuck work and all the other codes. It takes the incident's severity.
      - alert: PawlIncident
        expr: max by (pipeline, stream, code, severity) (pawl_incident{acknowledged="false"}) == 1
        for: 1m
        annotations:
          summary: "{{ $labels.code }} in {{ $labels.pipeline }} {{ $labels.stream }}. `pawl status` names the command that mends it."

      - alert: PawlStreamPaused
        expr: max by (pipeline, stream) (pawl_stream_state{state="paused"}) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} {{ $labels.stream }} has been paused for an hour."

      # Leave this one out for a pipeline that a timer runs with --once.
      - alert: PawlNotRunning
        expr: max by (pipeline) (pawl_stream_state{state=~"stopped|reading|delivering"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No process runs {{ $labels.pipeline }}, or one of its halves."
