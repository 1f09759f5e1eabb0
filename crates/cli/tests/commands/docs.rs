//! The docs, the help and the man page are true of this build.

use crate::shell::{CHECKOUT, Folder, out};
use std::path::PathBuf;

/// Returns each block of the manual that is marked as `language`, with its page.
fn blocks(language: &str) -> Vec<(PathBuf, String)> {
    let docs = std::fs::read_dir(format!("{CHECKOUT}/docs")).unwrap();
    let mut pages: Vec<_> = docs.map(|entry| entry.unwrap().path()).collect();
    pages.retain(|page| page.extension().is_some_and(|extension| extension == "md"));
    pages.push(format!("{CHECKOUT}/README.md").into());
    let mut blocks = Vec::new();
    for page in pages {
        let text = std::fs::read_to_string(&page).unwrap();
        for rest in text.split(&format!("```{language}\n")).skip(1) {
            blocks.push((page.clone(), rest.split("```").next().unwrap().into()));
        }
    }
    blocks
}

/// The lines of one block run in one folder, so that a later one can use an earlier one's file.
#[test]
fn every_console_example_shows_real_output() {
    let (mut checked, mut stale) = (0, String::new());
    for (page, block) in blocks("console") {
        let folder = Folder::new();
        for example in format!("\n{block}").split("\n$ ").skip(1) {
            let (line, expected) = example.split_once('\n').unwrap_or((example, ""));
            let ran = folder.run(line);
            let real = ran.out + &ran.err;
            if real.trim_end() != expected.trim_end() {
                stale += &format!("{} should have:\n$ {line}\n{real}\n", page.display());
            }
            checked += 1;
        }
    }
    assert!(stale.is_empty(), "{stale}");
    assert!(checked >= 8, "only {checked} examples were found");
}

/// These lines need a cluster, so only nearnic's own part of each is tried. After `journalctl -t`,
/// its name is a tag and no command.
#[test]
fn every_shell_example_has_real_flags_and_settings() {
    let (mut commands, mut variables) = (0, 0);
    for (_, block) in blocks("sh") {
        for line in block.lines() {
            let line = line.split(" #").next().unwrap();
            let words: Vec<_> = line.split_whitespace().collect();
            for (at, word) in words.iter().enumerate() {
                if word.starts_with("NEARNIC_") {
                    out(&format!("{word} nearnic settings"));
                    variables += 1;
                } else if word.trim_start_matches('\'') == "nearnic"
                    && !words[..at].ends_with(&["-t"])
                {
                    try_arguments(&words[at + 1..]);
                    commands += 1;
                }
            }
        }
    }
    assert!(commands >= 15 && variables >= 4, "{commands}, {variables}");
}

/// Tries the words after `nearnic`, up to the program or the shell's next operator.
fn try_arguments(words: &[&str]) {
    let own = words
        .iter()
        .take_while(|word| !["--", ">", "|", "||"].contains(word));
    let own: Vec<_> = own.map(|word| word.trim_end_matches(')')).collect();
    let arguments = own.join(" ");
    if own[0] == "exec" {
        out(&format!("nearnic {arguments} --sample -- true"));
    } else {
        // A wrong flag before `--help` is still refused.
        out(&format!("nearnic {arguments} --help"));
    }
}

#[test]
fn every_site_file_in_the_manual_is_valid() {
    let site_files = blocks("toml");
    assert!(site_files.len() >= 4);
    for (_, text) in site_files {
        out(&format!("cat >.site <<'END'\n{text}END\nnearnic settings"));
    }
}

#[test]
fn the_readmes_picture_is_current() {
    let node = r#"nearnic capture --topology tests/machines/dgx-two-rails-down.xml | sed 's/"host":"[^"]*"/"host":"dgx01"/'"#;
    let draw = format!("nearnic plan --ranks 8 --assign all --format svg --snapshot <({node})");
    assert!(
        out(&draw) == out("cat docs/node.svg"),
        "run: {draw} >docs/node.svg"
    );
}

#[test]
fn the_man_page_has_every_setting_and_a_site_file_that_works() {
    let page = out("nearnic man");
    for setting in nearnic_core::settings::TABLE {
        assert!(page.contains(setting.variable), "{}", setting.name);
    }
    let example =
        r"nearnic man | sed -n '/^\.SH .SITE FILE/,$p' | sed '1,/^\.nf/d; /^\.fi/,$d; s/\\-/-/g'";
    let settings = out(&format!(
        "{example} >site.toml; NEARNIC_CONFIG=site.toml nearnic settings"
    ));
    assert!(settings.contains("MY_NIC"), "{settings}");
}

#[test]
fn every_command_has_examples_and_takes_the_settings_that_its_help_leaves_out() {
    for command in [
        "topo", "plan", "exec", "verify", "doctor", "capture", "traffic", "card", "links",
    ] {
        let help = out(&format!("nearnic {command} --priority 5 --help"));
        assert!(help.contains("Examples:") && help.contains("--devices "));
        assert!(!help.contains("--priority"), "{command}");
        let places_ranks = matches!(command, "plan" | "exec" | "verify");
        assert_eq!(help.contains("--policy "), places_ranks, "{command}");
    }
    let help = out("nearnic settings --help");
    for setting in nearnic_core::settings::TABLE {
        assert!(help.contains(&format!("--{} ", setting.name.replace('_', "-"))));
    }
}
