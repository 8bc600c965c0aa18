# These rules are for a full install, whose series have no label `install`. The chart adapts them to any other.
groups:
  - name: aws-ccm
    rules:
      - alert: AwsCcmNoLeader
        expr: absent(running_managed_controllers{job="aws-ccm", install=""} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No aws-ccm replica is running its controllers. Look at the pods' logs.
      - alert: AwsCcmAllNodesIgnored
        expr: aws_ccm_managed_nodes{install=""} == 0 and sum without (reason) (aws_ccm_ignored_nodes{install=""}) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: aws-ccm manages none of the cluster's Nodes. Check its region and node selector with aws-ccm doctor.
      - alert: AwsCcmNodesOfAnotherRegionWaiting
        expr: max(aws_ccm_ignored_uninitialized_nodes{reason="OtherRegion", install=""}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} uninitialized Nodes are ignored for their region. aws-ccm doctor names it."
      - alert: AwsCcmNodesBlocked
        expr: max by (reason) (aws_ccm_blocked_nodes{install=""}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Nodes cannot be initialized ({{ $labels.reason }}). Run aws-ccm explain on one."
      - alert: AwsCcmNodeWaitingTooLong
        expr: max(aws_ccm_oldest_wait_seconds{install=""}) > 900
        labels: {severity: critical}
        annotations:
          summary: A Node has been uninitialized for over 15 minutes. Run aws-ccm doctor.
      - alert: AwsCcmNodesWithoutLayers
        expr: max(aws_ccm_nodes_without_layers{install=""}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} GPU or HPC Nodes have no topology labels. aws-ccm topology says why."
      - alert: AwsCcmDeletionsWithheld
        expr: max(aws_ccm_withheld_deletions{install=""}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Nodes whose instance EC2 does not know are being kept. Their DeletionWithheld events say why.
      - alert: AwsCcmEc2CallsFailing
        expr: |
          sum by (request, site) (rate(cloudprovider_aws_api_request_errors{job="aws-ccm", install=""}[10m]))
            > sum by (request, site) (rate(cloudprovider_aws_api_request_duration_seconds_count{job="aws-ccm", install=""}[10m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Most {{ $labels.request }} calls are failing. The controller's log has the error."
      - alert: AwsCcmNodeWatchStale
        expr: time() - aws_ccm_last_successful_sync_timestamp_seconds{source="nodes", install=""} > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A replica has not heard from the API server for minutes.
      - alert: AwsCcmNodesImpaired
        expr: max by (check) (aws_ccm_impaired_nodes{install=""}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Nodes fail EC2's {{ $labels.check }} check. aws-ccm at-risk shows the jobs on them."
      - alert: AwsCcmMaintenanceAhead
        expr: min(aws_ccm_next_maintenance_timestamp_seconds{install=""} > 0) - time() < 3 * 86400
        labels: {severity: warning}
        annotations:
          summary: EC2 has scheduled maintenance for a Node within three days. aws-ccm at-risk --within 3d shows which.
      - alert: AwsCcmCapacityBlockEnding
        expr: min by (reservation) (aws_ccm_capacity_block_end_timestamp_seconds{install=""}) - time() < 86400
        labels: {severity: warning}
        annotations:
          summary: "The Nodes of {{ $labels.reservation }} are terminated within a day. Extend the block, or finish their jobs."
      - alert: AwsCcmCapacityNotJoined
        expr: max by (reservation) (aws_ccm_capacity_block_unjoined_instances{install=""}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} instances of {{ $labels.reservation }} are paid for and are no Nodes. Run aws-ccm capacity."
      - alert: AwsCcmHealthPollStale
        expr: max by (listing) (aws_ccm_failed_health_polls{install=""}) >= 5
        labels: {severity: warning}
        annotations:
          summary: "The health poll for {{ $labels.listing }} keeps failing. The controller's log has the error."
      - alert: AwsCcmLoadBalancersFailing
        expr: max by (state) (aws_ccm_load_balancers{state!="ready", install=""}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} load balancers are still {{ $labels.state }}. Their Services' events say why."
