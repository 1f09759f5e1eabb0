//! `exec` and `verify`, alone.

use crate::shell::{json, out, refused, shell};

#[test]
fn exec_places_and_becomes_the_program() {
    let exec = "nearnic exec --topology $MINI";
    assert_eq!(
        out(&format!(
            "MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2 {exec} printenv NEARNIC_PORTS"
        )),
        "mlx5_0:1\n"
    );
    assert_eq!(
        out(&format!(
            "taskset -c 1 {exec} --policy cpu -- printenv NEARNIC_PORTS"
        )),
        "mlx5_0:1\n"
    );
    assert_eq!(
        out(&format!("{exec} -- printf '%s|' 'a b' --policy '$x'")),
        "a b|--policy|$x|"
    );
    let pids = out(&format!("{exec} sh -c 'echo $$' & wait $!; echo $!"));
    assert_eq!(pids.lines().next(), pids.lines().nth(1));
    assert_eq!(shell(&format!("{exec} -- sh -c 'exit 7'")).status, 7);
    refused(&format!("{exec} -- /absent"), 127, "cannot run \"/absent\"");
    for spoiler in ["NEARNIC_POLICY=x", "SLURM_LOCALID=x"] {
        let ran = shell(&format!(
            "{spoiler} {exec} -- sh -c 'echo ${{UCX_NET_DEVICES-untouched}}'"
        ));
        assert_eq!(
            (ran.status, ran.out.as_str(), ran.err.lines().count()),
            (0, "untouched\n", 1)
        );
    }
}

#[test]
fn verify_alone_prints_its_own_row() {
    let verify = "CUDA_VISIBLE_DEVICES=1 UCX_NET_DEVICES=mlx5_0:1 taskset -c 0,1 nearnic verify --topology $MINI --format json";
    for (variable, rank) in [
        ("RRUN_RANK=0 RRUN_NRANKS=1 SLURM_PROCID=9", 0),
        ("PMIX_RANK=5 SLURM_PROCID=9", 5),
        ("SLURM_PROCID=9", 9),
    ] {
        let report = json(&format!("{variable} {verify} --cpus 1,0 --gpus 1"));
        assert_eq!(
            (&report["ok"], &report["ranks"][0]["rank"]),
            (&true.into(), &rank.into())
        );
    }
    let ran = shell(&format!("{verify} --cpus 0 --gpus 0"));
    let report: serde_json::Value = serde_json::from_str(&ran.out).unwrap();
    assert_eq!(ran.status, 1);
    assert_eq!(
        report["ranks"][0]["problems"],
        serde_json::json!([
            "its cores are 0-1, not 0",
            "it sees GPUs [0000:91:00.0], not [0000:11:00.0]"
        ])
    );
}
