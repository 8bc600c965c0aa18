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
  - interval: 1m
    input_series:
      - {series: 'aws_ccm_impaired_nodes{pod="a", check="system"}', values: 2x19}
      - {series: 'aws_ccm_impaired_nodes{pod="a", check="storage"}', values: 0x19}
      - {series: 'aws_ccm_next_maintenance_timestamp_seconds{pod="a"}', values: 0x4 259800x14}
      - {series: 'aws_ccm_capacity_block_end_timestamp_seconds{pod="a", reservation="cr-1"}', values: 87000x19}
      - {series: 'aws_ccm_failed_health_polls{pod="a", listing="system"}', values: 0+1x19}
    alert_rule_test:
      - {eval_time: 3m, alertname: AwsCcmNodesImpaired, exp_alerts: []}
      - {eval_time: 3m, alertname: AwsCcmMaintenanceAhead, exp_alerts: []}
      - {eval_time: 8m, alertname: AwsCcmMaintenanceAhead, exp_alerts: []}
      - {eval_time: 8m, alertname: AwsCcmCapacityBlockEnding, exp_alerts: []}
      - {eval_time: 4m, alertname: AwsCcmHealthPollStale, exp_alerts: []}
      - eval_time: 12m
        alertname: AwsCcmNodesImpaired
        exp_alerts:
          - exp_labels: {severity: warning, check: system}
            exp_annotations: {summary: 2 Nodes fail EC2's system check. aws-ccm at-risk shows the jobs on them.}
      - eval_time: 12m
        alertname: AwsCcmMaintenanceAhead
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: EC2 has scheduled maintenance for a Node within three days. aws-ccm at-risk --within 3d shows which.
      - eval_time: 12m
        alertname: AwsCcmCapacityBlockEnding
        exp_alerts:
          - exp_labels: {severity: warning, reservation: cr-1}
            exp_annotations:
              summary: The Nodes of cr-1 are terminated within a day. Extend the block, or finish their jobs.
      - eval_time: 12m
        alertname: AwsCcmHealthPollStale
        exp_alerts:
          - exp_labels: {severity: warning, listing: system}
            exp_annotations: {summary: The health poll for system keeps failing. The controller's log has the error.}
  - interval: 1m
    input_series:
      - {series: 'aws_ccm_capacity_block_unjoined_instances{pod="a", reservation="cr-1"}', values: 3x40}
      - {series: 'aws_ccm_capacity_block_unjoined_instances{pod="a", reservation="cr-2"}', values: 64x15 0x25}
    alert_rule_test:
      - {eval_time: 25m, alertname: AwsCcmCapacityNotJoined, exp_alerts: []}
      - eval_time: 35m
        alertname: AwsCcmCapacityNotJoined
        exp_alerts:
          - exp_labels: {severity: warning, reservation: cr-1}
            exp_annotations: {summary: 3 instances of cr-1 are paid for and are no Nodes. Run aws-ccm capacity.}
  - interval: 1m
    input_series:
      - {series: 'aws_ccm_load_balancers{state="ready"}', values: 5x20}
      - {series: 'aws_ccm_load_balancers{state="failing"}', values: 2x20}
      - {series: 'aws_ccm_load_balancers{state="deleting"}', values: 1x5 0x15}
    alert_rule_test:
      - {eval_time: 10m, alertname: AwsCcmLoadBalancersFailing, exp_alerts: []}
      - eval_time: 16m
        alertname: AwsCcmLoadBalancersFailing
        exp_alerts:
          - exp_labels: {severity: warning, state: failing}
            exp_annotations: {summary: 2 load balancers are still failing. Their Services' events say why.}
  # A labeler or a dry run neither stands in for a missing leader, nor raises the full install's alerts.
  - interval: 1m
    input_series:
      - {series: 'running_managed_controllers{job="aws-ccm", install="topology"}', values: 1x10}
      - {series: 'aws_ccm_blocked_nodes{install="dry-run", reason="Throttled"}', values: 3x10}
    alert_rule_test:
      - {eval_time: 8m, alertname: AwsCcmNodesBlocked, exp_alerts: []}
      - eval_time: 8m
        alertname: AwsCcmNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No aws-ccm replica is running its controllers. Look at the pods' logs.}
  # The two queries of docs/concepts/pods.md.
  - interval: 1m
    input_series:
      - {series: 'kube_pod_info{pod="sick-job", node="a", created_by_kind="Job"}', values: 1x1}
      - {series: 'kube_pod_info{pod="agent", node="a", created_by_kind="DaemonSet"}', values: 1x1}
      - {series: 'kube_pod_info{pod="ending-job", node="b", created_by_kind="Job"}', values: 1x1}
      - {series: 'aws_ccm_node_impaired{pod="leader", node="a", check="system"}', values: 1x1}
      - {series: 'aws_ccm_node_impaired{pod="standby", node="a", check="system"}', values: 1x1}
      - {series: 'aws_ccm_node_available_until_timestamp_seconds{pod="leader", node="a"}', values: 90000x1}
      - {series: 'aws_ccm_node_available_until_timestamp_seconds{pod="leader", node="b"}', values: 3600x1}
    promql_expr_test:
      - expr: kube_pod_info{created_by_kind!="DaemonSet"} and on (node) aws_ccm_node_impaired
        exp_samples: [{labels: 'kube_pod_info{pod="sick-job", node="a", created_by_kind="Job"}', value: 1}]
      - expr: |
          kube_pod_info{created_by_kind!="DaemonSet"}
            and on (node) (aws_ccm_node_available_until_timestamp_seconds - time() < 6 * 3600)
        exp_samples: [{labels: 'kube_pod_info{pod="ending-job", node="b", created_by_kind="Job"}', value: 1}]
