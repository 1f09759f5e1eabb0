//! Whether a launcher's command line may give the ranks a `card_order` of their own.
//!
//! The head must not narrow `devices` for such a job: the order's numbers count the rails that `devices`
//! leaves, so they would name other cards. PMIx does not show the head what `-x` gives the ranks.

/// These flags name a file that may hold further `-x` options.
const FLAGS_WITH_FILES: [&str; 2] = ["app", "tune"];

/// `words` are the launcher's arguments, and the values of its `mca_base_env_list`.
pub fn may_order_cards(words: &[String]) -> bool {
    words.iter().any(|word| {
        let flag = word
            .strip_prefix('-')
            .map(|flag| flag.trim_start_matches('-'));
        let flag = flag
            .and_then(|flag| flag.split('=').next())
            .unwrap_or_default();
        // That covers NEARNIC_CARD_ORDER and MPI_IB_CARD_ORDER, also inside a list or a shell command.
        word.contains("_CARD_ORDER")
            || word.contains("--card-order")
            || FLAGS_WITH_FILES.contains(&flag)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_order_is_seen_wherever_the_command_line_gives_it() {
        for (line, expected) in [
            ("-x NEARNIC_CARD_ORDER=1,2 ./app", true),
            ("-x MPI_IB_CARD_ORDER ./app", true),
            (
                "--mca mca_base_env_list A=1;NEARNIC_CARD_ORDER=1 ./app",
                true,
            ),
            ("nearnic exec --card-order 1,2 ./app", true),
            ("--app=apps", true),
            ("-tune file ./app", true),
            ("-x NEARNIC_REPORT=1 -n 2 app tune --apply", false),
        ] {
            let words: Vec<_> = line.split(' ').map(String::from).collect();
            assert_eq!(may_order_cards(&words), expected, "{line}");
        }
    }
}
