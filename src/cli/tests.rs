//! The command line as existing deployments write it.

use std::time::Duration;

use super::*;
use crate::config::settings::Settings;

fn flags(line: &str) -> Result<(Flags, Vec<&'static str>), String> {
    let words = ["aws-ccm"].into_iter().chain(line.split(' ')).map(OsString::from);
    parse(words).map(|(cli, ignored)| (cli.flags, ignored)).map_err(|error| go_style::one_line(&error))
}

fn settings(line: &str) -> Result<Settings, String> {
    Settings::load(&flags(line)?.0).map_err(|error| format!("{error:#}"))
}

fn controllers(line: &str) -> String {
    settings(line).unwrap().controllers.iter().map(|controller| controller.alias()).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_argument_lists_of_helm_and_kops_start_unchanged() {
    const NODE: &str = "cloud-node cloud-node-lifecycle node-topology node-health service";
    const KOPS: &str = "--allocate-node-cidrs=true --cluster-cidr=100.96.0.0/11 --cluster-name=a \
        --leader-elect=true --v=2 --cloud-provider=aws --use-service-account-credentials=true --cloud-config=";
    assert_eq!(controllers("--v=2 --cloud-provider=aws"), NODE);
    assert_eq!(controllers(&format!("{KOPS} --configure-cloud-routes=false")), NODE);
    assert_eq!(controllers(&format!("{KOPS} --configure-cloud-routes=true")), NODE.replace("service", "route service"));
    assert_eq!(settings(&format!("{KOPS} --controllers=service")).unwrap().balancers.unwrap().policy.cluster_name, "a");
}

#[test]
fn values_are_read_as_go_reads_them() {
    for verbosity in ["-v=2", "-v 2", "-v2", "--v=2", "--v 0x2", "-v 9 -v 2"] {
        assert_eq!(flags(verbosity).unwrap().0.v, 2, "{verbosity}");
    }
    let (parsed, _) =
        flags("--leader-elect=F --dry-run  --node_monitor_period 1m30s --cluster-cidr  --kube-api-burst=010").unwrap();
    assert!(!parsed.election.leader_elect && parsed.dry_run);
    assert_eq!((parsed.nodes.node_monitor_period, parsed.kube.kube_api_burst), (Duration::from_secs(90), 8));
    assert_eq!(
        controllers("--controllers -cloud-node --controllers=*,-node-topology"),
        "cloud-node-lifecycle node-health service"
    );
    assert_eq!(controllers("--controllers="), "");
}

#[test]
fn flags_without_effect_parse_and_stay_out_of_the_help() {
    let line = "--profiling --allow-untagged-cloud=false --feature-gates A=true --tls-sni-cert-key=a,b \
        --tls-sni-cert-key=c,d --min-resync-period=12h --webhook-secure-port 0 --vmodule=a=1 \
        --concurrent-node-lifecycle-syncs=4";
    let ignored = flags(line).unwrap().1;
    let help = command().render_long_help().to_string();
    assert_eq!(ignored.len(), 8);
    assert!(ignored.iter().all(|flag| !help.contains(flag)));
}

#[test]
fn a_bad_flag_is_one_line_that_names_it() {
    const IPAM: &str = "--controllers=nodeipam --allocate-node-cidrs --cluster-cidr";
    for (line, named) in [
        ("--leader-elect false", "'false'"),
        ("--leader-elect=yes", "--leader-elect"),
        ("--logtostderr", "--logtostderr"),
        ("--cloud-provider=gce", "--cloud-provider"),
        ("--concurrent-node-syncs=0", "--concurrent-node-syncs"),
        ("--node-monitor-period=5", "--node-monitor-period"),
        ("--topology-instance-types=^(p5", "--topology-instance-types"),
        ("--kube-api-qps=1e-10", "--kube-api-qps"),
        ("--topology-api-qps=0", "--topology-api-qps"),
        ("--topology-api-qps=NaN", "--topology-api-qps"),
        ("--topology-extra-labels=rack", "--topology-extra-labels"),
        ("--controllers=node-health --health-taints=sick", "--health-taints"),
        ("--health-taint-limit=101%", "--health-taint-limit"),
        ("--once", "--dry-run"),
        ("--controllers=service --concurrent-service-syncs=0", "--concurrent-service-syncs"),
        ("--slinky-topology=a:b", "--slinky-topology"),
        ("--node-selector=a=b=c", "--node-selector"),
        ("--cloud-config=/no/such/file", "--cloud-config /no/such/file"),
        ("--cloud-config=/dev/zero", "larger than 1 MiB"),
        ("--tls-cert-file=a.crt", "--tls-private-key-file"),
        ("--leader-elect-renew-deadline=15s", "--leader-elect-lease-duration"),
        ("--leader-elect-resource-lock=endpoints", "--leader-elect-resource-lock"),
        ("--controllers=route", "--cluster-cidr"),
        ("--cluster-cidr=10.0.0.0/16,10.1.0.0/16", "--cluster-cidr"),
        ("--controllers=tagging", "--tags"),
        ("--controllers=tagging --tags=aws:a=b", "--tags"),
        ("--controllers=tagging --tags=a=b --resources=volume", "--resources"),
        ("--controllers=nodeipam --cluster-cidr=10.0.0.0/16", "--allocate-node-cidrs"),
        (&format!("{IPAM}=10.0.0.0/16 --node-cidr-mask-size=8"), "--node-cidr-mask-size: /8"),
        (&format!("{IPAM}=10.0.0.0/16 --node-cidr-mask-size-ipv6=64"), "--node-cidr-mask-size-ipv6"),
        (&format!("{IPAM}=10.0.0.0/16,fd00::/56 --node-cidr-mask-size=24"), "--node-cidr-mask-size is for a single"),
        (&format!("{IPAM}=fd00::/32"), "--node-cidr-mask-size-ipv6: /64"),
        (&format!("{IPAM}=10.0.0.0/16 --service-cluster-ip-range=10.96.0.0"), "--service-cluster-ip-range"),
    ] {
        let error = settings(line).unwrap_err();
        assert!(error.contains(named) && !error.contains('\n'), "{line} gave {error}");
    }
}

#[test]
fn the_labeler_alone_has_a_lease_of_its_own_and_a_dry_run_has_none() {
    let lease = |line| settings(line).unwrap().election.map(|election| election.name);
    assert_eq!(lease("--controllers=node-topology").unwrap(), "aws-ccm-topology");
    assert_eq!(lease("--controllers=node-health,node-topology").unwrap(), "aws-ccm-topology");
    assert_eq!(lease("--controllers=node-health").unwrap(), "aws-ccm-health");
    assert_eq!(lease("--controllers=*").unwrap(), "cloud-controller-manager");
    assert_eq!(lease("--dry-run"), None);
}

#[test]
fn a_sick_node_is_tainted_unless_the_taints_are_set_to_others_or_to_none() {
    for (line, expected) in
        [("", (true, false)), ("--health-taints=", (false, false)), ("--health-taints=maintenance", (false, true))]
    {
        let taints = settings(line).unwrap().health.unwrap().taints;
        assert_eq!((taints.impaired, taints.maintenance), expected, "{line}");
    }
}
