# For `promtool test rules`.
rule_files:
  - ../manifests/chart/files/alerts.yaml
tests:
  - interval: 1m
    input_series:
      - {series: 'aws_ccm_blocked_nodes{pod="a", reason="Throttled"}', values: 0 3x9}
      - {series: 'aws_ccm_blocked_nodes{pod="b", reason="Throttled"}', values: 0 3x9}
      - {series: 'running_managed_controllers{job="aws-ccm", pod="a"}', values: 1x9 0x9}
      - {series: 'running_managed_controllers{job="aws-ccm", pod="b"}', values: 0x19}
    alert_rule_test:
      - {eval_time: 4m, alertname: AwsCcmNodesBlocked, exp_alerts: []}
      - eval_time: 8m
        alertname: AwsCcmNodesBlocked
        exp_alerts:
          - exp_labels: {severity: warning, reason: Throttled}
            exp_annotations: {summary: 3 Nodes cannot be initialized (Throttled). Run aws-ccm explain on one.}
      - {eval_time: 8m, alertname: AwsCcmNoLeader, exp_alerts: []}
      - eval_time: 18m
        alertname: AwsCcmNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No aws-ccm replica is running its controllers. Look at the pods' logs.}
  - interval: 1m
    input_series:
      - {series: 'aws_ccm_managed_nodes{pod="a"}', values: 0x14 1x14}
      - {series: 'aws_ccm_ignored_nodes{pod="a", reason="OtherRegion"}', values: 2x29}
      - {series: 'aws_ccm_ignored_nodes{pod="a", reason="Fargate"}', values: 0x29}
      - {series: 'aws_ccm_ignored_uninitialized_nodes{pod="a", reason="OtherRegion"}', values: 2x14 0x14}
      - {series: 'aws_ccm_ignored_uninitialized_nodes{pod="a", reason="OtherProvider"}', values: 5x29}
    alert_rule_test:
      - eval_time: 12m
        alertname: AwsCcmAllNodesIgnored
        exp_alerts:
          - exp_labels: {severity: critical, pod: a}
            exp_annotations:
              summary: aws-ccm manages none of the cluster's Nodes. Check its region and node selector with aws-ccm doctor.
      - eval_time: 12m
        alertname: AwsCcmNodesOfAnotherRegionWaiting
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: 2 uninitialized Nodes are ignored for their region. aws-ccm doctor names it.}
      - {eval_time: 28m, alertname: AwsCcmAllNodesIgnored, exp_alerts: []}
      - {eval_time: 28m, alertname: AwsCcmNodesOfAnotherRegionWaiting, exp_alerts: []}
