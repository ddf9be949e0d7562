# Drift is the last hour against the same hour of the day before, since most scenes change with the time of day.
groups:
  - name: boxwright-drift
    rules:
      - record: detector:boxwright_images:increase1h
        expr: sum by (detector) (increase(boxwright_detections_per_image_count{detector!="(inline)"}[1h])) > 0
      - record: detector:boxwright_evaluated_images:increase1h
        expr: sum by (detector) (increase(boxwright_evaluated_images_total{detector!="(inline)"}[1h])) > 0

      # Each mean exists only while it rests on 100 images or more.
      - record: detector:boxwright_detections_per_image:mean1h
        expr: |
          sum by (detector) (increase(boxwright_detections_per_image_sum[1h]))
          / (detector:boxwright_images:increase1h >= 100)
      - record: detector:boxwright_score:mean1h
        expr: |
          sum by (detector) (increase(boxwright_score_sum[1h]))
          / (sum by (detector) (increase(boxwright_score_count[1h])) > 0)
          and detector:boxwright_images:increase1h >= 100
      - record: detector:boxwright_loss:mean1h
        expr: |
          sum by (detector) (increase(boxwright_loss_sum[1h]))
          / (sum by (detector) (increase(boxwright_loss_count{detector!="(inline)"}[1h])) >= 100)
      - record: detector:boxwright_precision:ratio1h
        expr: |
          sum by (detector) (increase(boxwright_true_positives_total[1h]))
          / (sum by (detector) (
            increase(boxwright_true_positives_total[1h]) + increase(boxwright_false_positives_total[1h])
          ) > 0)
          and detector:boxwright_evaluated_images:increase1h >= 100
      - record: detector:boxwright_recall:ratio1h
        expr: |
          sum by (detector) (increase(boxwright_true_positives_total[1h]))
          / (sum by (detector) (
            increase(boxwright_true_positives_total[1h]) + increase(boxwright_false_negatives_total[1h])
          ) > 0)
          and detector:boxwright_evaluated_images:increase1h >= 100

      - alert: BoxwrightDetectionsShifted
        expr: |
          abs(log2(
            (detector:boxwright_detections_per_image:mean1h + 0.1)
            / (detector:boxwright_detections_per_image:mean1h offset 1d + 0.1)
          )) > 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.detector }} finds over twice, or under half, as much in an image as it did yesterday."
      - alert: BoxwrightScoresShifted
        expr: abs(detector:boxwright_score:mean1h - detector:boxwright_score:mean1h offset 1d) > 0.1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.detector }}'s mean score has moved by over 0.1 since yesterday."
      - alert: BoxwrightLossRose
        expr: detector:boxwright_loss:mean1h > 1.5 * detector:boxwright_loss:mean1h offset 1d
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.detector }}'s mean loss is over 1.5 times yesterday's."
      - alert: BoxwrightPrecisionFell
        expr: detector:boxwright_precision:ratio1h < detector:boxwright_precision:ratio1h offset 1d - 0.1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.detector }}'s precision has fallen by over 0.1 since yesterday."
      - alert: BoxwrightRecallFell
        expr: detector:boxwright_recall:ratio1h < detector:boxwright_recall:ratio1h offset 1d - 0.1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.detector }}'s recall has fallen by over 0.1 since yesterday."

  - name: boxwright-server
    rules:
      - alert: BoxwrightRefusing
        expr: |
          sum(rate(boxwright_requests_total{status="503"}[20m])) > 0.05 * sum(rate(boxwright_requests_total[20m]))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over 5% of requests get a 503. Add servers, or look for a lost GPU.
      - alert: BoxwrightSpecMismatch
        expr: sum by (detector) (increase(boxwright_spec_mismatches_total[20m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Heads sent for {{ $labels.detector }} prove its spec wrong. The caller's error says how to mend it."
      - alert: BoxwrightReloadFailed
        expr: max(boxwright_last_reload_failed) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The detectors file is bad, so the old detectors stay, and a restart would fail. The log says why.
      - alert: BoxwrightFailing
        expr: sum(increase(boxwright_requests_total{status="500"}[20m])) > 0
        labels: { severity: warning }
        annotations:
          summary: A request got a 500, which is a bug. The log has its traceback.
