use nearnic_core::node::Node;
use std::sync::LazyLock;

pub static NODE: LazyLock<Node> = LazyLock::new(|| {
    nearnic_core::probe::hwloc::replay(include_str!(
        "../../../tests/machines/dgx-two-rails-down.xml"
    ))
    .unwrap()
});
