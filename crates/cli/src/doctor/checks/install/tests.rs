//! The cases that no launcher at hand shows. tests/launch/doctor has the others, against the real ones.

use super::*;
use crate::finding::Severity::{self, Note, Ok, Problem};
use std::path::Path;

fn launcher(family: Family, loading: Option<Loading>, agent: Option<&str>) -> Launcher {
    let agent = agent.map(|value| Agent {
        parameter: parameters(&format!("agent = {value}")).remove(0),
        exists: true,
    });
    Launcher {
        family,
        pmix: loading.map(|loading| Pmix {
            loading,
            ..Pmix::default()
        }),
        agent,
        ..Launcher::default()
    }
}

fn parameters(text: &str) -> Vec<Parameter> {
    Parameter::read_all(Path::new("f"), text, true)
}

fn severities(installation: &Installation) -> Vec<(&'static str, Severity)> {
    let findings = installation.judge(None);
    findings
        .iter()
        .map(|finding| (finding.check, finding.severity))
        .collect()
}

#[test]
fn launchers_are_known_by_their_version() {
    for (text, family) in [
        ("mpirun (Open MPI) 3.1.6\n", Family::OpenMpi4),
        ("mpiexec (OpenRTE) 4.1.4\n", Family::OpenMpi4),
        ("mpirun (Open MPI) 10.0.0a1\n", Family::OpenMpi5),
        ("prterun (PRRTE) 4.0.0\n", Family::Prrte),
        ("mpiexec version 1.2.12 revision 0\n", Family::Other),
        ("", Family::Other),
    ] {
        assert_eq!(Family::from_version(text), family, "{text}");
    }
}

#[test]
fn the_inventory_ends_with_prrte_4_1_1() {
    for (text, lacks) in [
        ("prterun (PRRTE) 3.0.14\n", false),
        ("prterun (PRRTE) 4.1.0rc2\n", false),
        ("prterun (PRRTE) 4.1.1\n", true),
        ("prterun (PRRTE) 10.0.0rc1\n", true),
        ("mpirun (Open MPI) 5.0.11\n", false),
        ("mpirun (Open MPI) 6.0.0rc2\n", true),
        ("mpiexec version 7.2.12\n", false),
    ] {
        assert_eq!(lacks_inventory(text), lacks, "{text}");
    }
}

#[test]
fn an_agent_makes_up_for_the_component_only_where_it_is_told_the_local_rank() {
    let ours = Some("/bin/env A=1 /opt/bin/nearnic-agent");
    let bare = Some("nearnic-agent");
    let fails = Loading::Fails("hangs".into());
    for (family, loading, agent, expected) in [
        (Family::OpenMpi4, Loading::TooOld, ours, [Ok, Ok]),
        (Family::OpenMpi5, Loading::Missing, ours, [Ok, Ok]),
        (Family::OpenMpi4, Loading::TooOld, bare, [Ok, Ok]),
        (Family::OpenMpi5, Loading::Missing, bare, [Ok, Problem]),
        (Family::Prrte, Loading::Missing, ours, [Problem, Ok]),
        (Family::OpenMpi5, fails, ours, [Problem, Ok]),
        (
            Family::OpenMpi5,
            Loading::Missing,
            Some("/opt/not-nearnic exec"),
            [Problem, Note],
        ),
    ] {
        let installation = Installation {
            launchers: vec![launcher(family, Some(loading), agent)],
            ..Installation::default()
        };
        let expected = [("pmix", expected[0]), ("agent", expected[1])];
        assert_eq!(severities(&installation), expected, "{installation:?}");
    }
}

#[test]
fn the_search_path_is_a_problem_only_for_an_old_pmix() {
    for (family, loading, harms) in [
        (Family::OpenMpi4, Some(Loading::TooOld), true),
        (Family::OpenMpi4, Some(Loading::Loaded), false),
        (Family::OpenMpi5, None, false),
    ] {
        let installation = Installation {
            launchers: vec![launcher(family, loading, None)],
            has_search_path: true,
            ..Installation::default()
        };
        assert_eq!(
            severities(&installation).contains(&("config", Problem)),
            harms
        );
    }
}

#[test]
fn comments_are_skipped_only_where_pmix_skips_them() {
    let text = "# a = 1\n// b = 2\n/* c = 3\nd = 4 */ e = 5 # five\n--mca f '6 7' \n g=\n";
    let read: Vec<_> = parameters(text)
        .iter()
        .map(|read| format!("{} {}={}", read.place, read.name, read.value))
        .collect();
    assert_eq!(read, ["f:4 e=5 # five", "f:5 f=6 7", "f:6 g="]);
}

#[test]
fn a_slip_in_any_part_of_a_name_is_named_and_others_parameters_are_not() {
    for name in [
        "pnet_nearnic_polcy",
        "pnet_nearnic_Policy",
        "pnet_neranic_policy",
        "pent_nearnic_policy",
        "nearnic_policy",
        "NEARNIC_POLICY",
        "PMIX_MCA_pnet_nearnic_policy",
        "pnet-nearnic-policy",
    ] {
        let fix = parameters(&format!("{name} = off"))[0]
            .judge()
            .and_then(|finding| finding.fix);
        assert_eq!(
            fix.as_deref(),
            Some("the nearest is pnet_nearnic_policy"),
            "{name}"
        );
    }
    for line in [
        "pnet_nvd_include_envars = A # b",
        "pnet_base_verbose = 1",
        "pnet = ^nvd",
        "pnet_nearnic_policy =",
        "pnet_nearnic_policy = off\r",
        "pnet_nearnic_env = TAG=rank#{local_rank}",
    ] {
        assert_eq!(parameters(line)[0].judge(), None, "{line}");
    }
}

#[test]
fn every_setting_is_known_by_its_own_parameter() {
    for setting in nearnic_core::settings::TABLE {
        let line = format!("{} = {}", setting.parameter(), setting.default);
        assert_eq!(parameters(&line)[0].judge(), None, "{line}");
    }
}

#[test]
fn a_slurm_that_refuses_silently_is_still_found_out() {
    let judged = |help: &str| {
        let line = PlugstackLine::read_all(Path::new("f"), "optional /x/nearnic.so").remove(0);
        let srun = Srun {
            help: help.into(),
            ..Srun::default()
        };
        let slurm = Slurm {
            plugins: vec![Plugin {
                line,
                is_missing: false,
            }],
            srun: Some(srun),
            ..Slurm::default()
        };
        slurm.judge(&[])[0].severity
    };
    assert_eq!(judged("--ntasks"), Problem);
    assert_eq!(judged("--ntasks --nic-bind"), Ok);
    assert_eq!(judged(""), Ok);
}
