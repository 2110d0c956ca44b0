# For `promtool test rules`, with backups every minute. Each alert is silent at first, and then fires.
rule_files: [/etc/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="kube-scheduler", node="a"}', values: 1x9 0x20}
      - {series: 'up{job="annotated-pods", node="a"}', values: 0x30}
      - {series: 'etcd_server_has_leader{node="a"}', values: 1x9 0x20}
      - {series: 'node_collector_unhealthy_nodes_in_zone{node="a", zone="z"}', values: 0x9 2x20}
      - {series: 'node_collector_unhealthy_nodes_in_zone{node="b", zone="z"}', values: 0x9 2x20}
      - {series: 'keelyard_certificate_expiry_timestamp_seconds{certificate="old.crt", node="a"}', values: 2592600x30}
      - {series: 'keelyard_certificate_expiry_timestamp_seconds{certificate="new.crt", node="a"}', values: 9000000x30}
      - {series: 'keelyard_certificate_expiry_timestamp_seconds{certificate="etcd/ca.crt", node="a"}', values: 31536600x30}
      - {series: 'keelyard_backup_last_success_timestamp_seconds{node="a"}', values: 0+60x9 540x20}
      - {series: 'keelyard_backup_last_success_timestamp_seconds{node="b"}', values: 0x30}
      - {series: 'probe_success{instance="http://web"}', values: 1x9 0x20}
    alert_rule_test:
      - {alertname: ControlPlaneTargetDown, eval_time: 9m}
      - alertname: ControlPlaneTargetDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical, job: kube-scheduler, node: a}
            exp_annotations: {summary: kube-scheduler on a does not answer.}
      - {alertname: EtcdWithoutLeader, eval_time: 9m}
      - alertname: EtcdWithoutLeader
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical, node: a}
            exp_annotations: {summary: etcd on a has no leader.}
      - {alertname: NodeNotReady, eval_time: 9m}
      - alertname: NodeNotReady
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Nodes that are not Ready: 2. `keelyard status` names them."}
      - {alertname: CertificateExpiringSoon, eval_time: 9m}
      - alertname: CertificateExpiringSoon
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, certificate: old.crt, node: a}
            exp_annotations: {summary: "old.crt on a expires soon. `keelyard certs` says what renews it."}
      # The same alert keeps firing under the first release's name, with the same labels.
      - {alertname: CertificateNearItsEnd, eval_time: 9m}
      - alertname: CertificateNearItsEnd
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, certificate: old.crt, node: a}
            exp_annotations: {summary: "old.crt on a expires soon. `keelyard certs` says what renews it."}
      - {alertname: CertificateAuthorityExpiringSoon, eval_time: 15m}
      - alertname: CertificateAuthorityExpiringSoon
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A CA of the cluster expires within a year. `keelyard rotate ca` replaces the CAs."}
      - {alertname: BackupOverdue, eval_time: 9m}
      - alertname: BackupOverdue
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "No backup has succeeded for two periods. `keelyard status` says why."}
      - {alertname: ProbeFailing, eval_time: 9m}
      - alertname: ProbeFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "http://web"}
            exp_annotations: {summary: "http://web does not answer its probe."}
  - name: no backup has ever succeeded
    alert_rule_test:
      - alertname: BackupOverdue
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "No backup has succeeded for two periods. `keelyard status` says why."}
