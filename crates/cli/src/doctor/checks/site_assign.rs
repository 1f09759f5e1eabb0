//! Whether the `assign` that a site gives every job suits every program.

use crate::finding::Finding;
use nearnic_core::settings::Layers;

/// Names what a default with `gpus` or `threads` breaks. A job's own `assign` is its own business.
pub fn site_assign(layers: &Layers) -> Option<Finding> {
    let site = Layers {
        site: layers.site.clone(),
        launcher: layers.launcher.clone(),
        ..Layers::default()
    };
    let assign = site.resolve().ok()?.assign;
    let harms = [
        (
            assign.gpus,
            "gpus hides the GPU that Lightning, DeepSpeed, Horovod or vLLM opens by its local rank",
        ),
        (assign.threads, "threads stops GROMACS if -ntomp differs"),
        (
            assign.pin_threads,
            "pin-threads puts all of PyTorch's data loaders on one core",
        ),
    ];
    let harms: Vec<_> = harms
        .into_iter()
        .filter_map(|(is_set, harm)| is_set.then_some(harm))
        .collect();
    let message = format!(
        "the site's assign breaks some programs: {}",
        harms.join("; ")
    );
    let fix =
        "set assign = \"cores,memory\", and let jobs ask for more with --assign or NEARNIC_ASSIGN";
    (!harms.is_empty()).then(|| Finding::note("assign", message, fix))
}

#[cfg(test)]
mod tests {
    use super::*;
    use nearnic_core::settings::Layer;

    #[test]
    fn only_a_sites_gpus_or_threads_are_noted() {
        let layer = |words: &str| Layer::from_words("the test", words.split_whitespace()).unwrap();
        for (site, job, named) in [
            ("assign=cores,memory", "assign=all", ""),
            ("assign=gpus", "assign=none", "vLLM"),
            ("assign=all", "", "vLLM GROMACS"),
            ("assign=pin-threads", "", "GROMACS PyTorch"),
        ] {
            let (site, job) = (layer(site), layer(job));
            let layers = Layers {
                site,
                job,
                ..Layers::default()
            };
            let message = site_assign(&layers).map_or(String::new(), |finding| finding.message);
            let programs = ["vLLM", "GROMACS", "PyTorch"].into_iter();
            let programs: Vec<_> = programs.filter(|name| message.contains(name)).collect();
            assert_eq!(programs.join(" "), named);
        }
    }
}
