//! The ways a rank's GPU is named.

use crate::jobs::*;

#[test]
fn nvidia() {
    let model = pairs([
        "gpu:nvml,uuid=GPU-aa01",
        "gpu:nvml,uuid=GPU-aa02",
        "gpu:nvml,uuid=GPU-bb03",
        "gpu",
    ]);
    answers(
        &model,
        Daemon,
        &[
            (
                "",
                "gpu=GPU-aa02 | gpu=GPU-BB | gpu=MIG-GPU-aa01/1/0",
                "b | c | a",
            ),
            ("", "gpu=3,x,0 | gpu=2,9,1 | gpu=1,1", "d | c | b"),
            (
                "",
                "gpu=GPU-aa | gpu=MIG-1234 | gpu=9",
                "a,b,c,d | a,b,c,d | a,b,c,d",
            ),
        ],
    );
    let got = launch(&machine(&model, ""), "gpu=MIG-1234", Daemon);
    assert_eq!(
        messages(&got),
        "\"MIG-1234\" in CUDA_VISIBLE_DEVICES is no GPU known here, so the choice of cards is widened"
    );
}

#[test]
fn unequal_nvidia_gpus_have_an_order_only_if_it_is_stated_or_recorded() {
    let mixed = pairs(["gpu,id=10de:1eb8", "gpu", "gpu", "gpu"]);
    answers(
        &mixed,
        Daemon,
        &[(
            "",
            "gpu=0 | gpu=0 CUDA_DEVICE_ORDER=PCI_BUS_ID",
            "a,b,c,d | a",
        )],
    );
    answers(
        &pairs([
            "gpu:cuda3,id=10de:1eb8",
            "gpu:cuda0",
            "gpu:cuda1",
            "gpu:cuda2",
        ]),
        Daemon,
        &[("", "gpu=0", "b")],
    );
    answers(
        &pairs(["gpu:cuda3", "gpu:cuda0", "gpu:cuda1", "gpu:cuda2"]),
        Daemon,
        &[("", "gpu=0", "a")],
    );
}

#[test]
fn amd() {
    answers(
        &pairs(["amd:rsmi2", "amd:rsmi3,uuid=4c04", "amd:rsmi1", "amd:rsmi0"]),
        Daemon,
        &[
            ("", "|||", "d | c | a | b"),
            (
                "",
                "ROCR_VISIBLE_DEVICES=0 | ROCR_VISIBLE_DEVICES=GPU-4c04 | gpu=2",
                "d | b | a",
            ),
            (
                "",
                "ROCR_VISIBLE_DEVICES=2,3 HIP_VISIBLE_DEVICES=1 gpu=0",
                "b",
            ),
            ("", "ROCR_VISIBLE_DEVICES=2,3 gpu=0", "a"),
            ("", "ROCR_VISIBLE_DEVICES=3 gpu=3", "b"),
            ("", "ROCR_VISIBLE_DEVICES=2,3 HIP_VISIBLE_DEVICES=5", "a,b"),
        ],
    );
    let partitioned = pairs([
        "amd:rsmi0+rsmi1",
        "amd:rsmi2+rsmi3",
        "amd:rsmi4+rsmi5",
        "amd:rsmi6+rsmi7",
    ]);
    answers(
        &partitioned,
        Daemon,
        &[("", "|||||||", "a | a | b | b | c | c | d | d")],
    );
}

#[test]
fn consoles_and_integrated_graphics_are_no_gpus() {
    let model = "socket[ cores:2 host[ vga vga,id=1002:515e vga,id=8086:3e92,at=0000:00:02.0 ] ]";
    assert!(node(model).gpus.is_empty());
    assert_eq!(
        node("socket[ cores:2 host[ vga,id=10de:2204 ] ]")
            .gpus
            .len(),
        1
    );
    assert_eq!(
        node("socket[ cores:2 host[ vga,id=10de:2204 amd ] ]")
            .gpus
            .len(),
        1
    );
}

#[test]
fn under_slurm_ordinals_may_count_within_a_cgroup() {
    let model = pairs(["gpu"; 4]);
    answers(
        &model,
        Daemon,
        &[
            (
                "",
                "SLURM_STEP_GPUS=2 gpu=0 | SLURM_STEP_GPUS=2 gpu=2",
                "c | c",
            ),
            (
                "",
                "SLURM_JOB_GPUS=2,3 gpu=1 | SLURM_JOB_GPUS=2,3 gpu=3",
                "d | d",
            ),
            (
                "",
                "SLURM_JOB_GPUS=2,3 gpu=0 | SLURM_JOB_GPUS=1,2 gpu=1",
                "c,d | b,c",
            ),
            (
                "",
                "SLURM_STEP_GPUS=2,3 gpu=0 NEARNIC_GPUS_WERE=CUDA_VISIBLE_DEVICES=0,1",
                "c",
            ),
            (
                "",
                "SLURM_STEP_GPUS=0 SLURM_GPUS_ON_NODE=2 gpu=0",
                "a,b,c,d",
            ),
            (
                "",
                "SLURM_JOB_ID=1 gpu=0 | SLURM_JOB_ID=1 gpu=1",
                "a,b,c,d | b",
            ),
        ],
    );
    answers(&model, Task, &[("", "SLURM_JOB_ID=1 gpu=0", "a")]);
}

#[test]
fn intels_masks_count_tiles_unless_told_otherwise() {
    let composite = "ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE";
    answers(
        &pairs(["xe"; 4]),
        Daemon,
        &[
            ("", "ZE_AFFINITY_MASK=2 | ZE_AFFINITY_MASK=99,5", "b | c"),
            ("", "ZE_AFFINITY_MASK=1.0,1.1", "b"),
            ("", &format!("ZE_AFFINITY_MASK=2 {composite}"), "c"),
            (
                "",
                "ZE_AFFINITY_MASK=0.0,7 ZE_FLAT_DEVICE_HIERARCHY=FLAT",
                "d",
            ),
            (
                "policy=gpu",
                "ZE_AFFINITY_MASK=6,0 | ZE_AFFINITY_MASK=6,0",
                "a | d",
            ),
            ("", "|||||||", "a | a | b | b | c | c | d | d"),
            ("", &[composite; 4].join("|"), "a | b | c | d"),
        ],
    );
}

#[test]
fn a_rank_that_could_count_itself_two_ways_gets_both_gpus_cards() {
    let by_package =
        machine(&pairs(["gpu"; 4]), "").with(|it| it.other_numbering = vec![0, 2, 1, 3]);
    let got = launch(&by_package, "|||", Daemon);
    assert_eq!(
        values(&got, "NEARNIC_PORTS"),
        "a:1 | b:1,c:1 | b:1,c:1 | d:1"
    );
}
