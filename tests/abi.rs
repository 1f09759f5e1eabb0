//! Holds nearnic's own declarations of PMIx's ABI, in Rust and in C, to the installed PMIx's headers.

use nearnic_pmix::sys::*;
use std::error::Error;
use std::mem::offset_of;
use std::path::Path;
use std::process::Command;

type Outcome<T> = Result<T, Box<dyn Error>>;

const OWN_HEADER: &str = "pmix-shim/abi/pmix_common.h";

/// For each type: C expressions for its size and its members' offsets, with their values in Rust.
macro_rules! layouts {
    ($($type:ident { $($member:ident)* })*) => {
        vec![$(
            (format!("sizeof({})", stringify!($type)), size_of::<$type>().to_string()),
            $((
                format!("offsetof({}, {})", stringify!($type), stringify!($member).trim_end_matches('_')),
                offset_of!($type, $member).to_string(),
            ),)*
        )*]
    };
}

/// Returns the value of each C expression, as text.
fn evaluate(expressions: &[String], include_flags: &[&str]) -> Outcome<Vec<String>> {
    let mut source = String::from(
        "#include <nearnic.h>\n#include <stddef.h>\n#include <stdio.h>\n\
         static void number(long long value) { printf(\"%lld\\n\", value); }\n\
         #define SHOW(value) _Generic(value, char *: puts, default: number)(value)\n\
         int main(void) {\n",
    );
    for expression in expressions {
        source += &format!("SHOW({expression});\n");
    }
    let scratch = tempfile::tempdir()?;
    let (file, program) = (scratch.path().join("abi.c"), scratch.path().join("abi"));
    std::fs::write(&file, source + "}\n")?;
    let mut compiler = Command::new("cc");
    compiler
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .arg("-Iinclude")
        .args(include_flags);
    assert!(
        compiler
            .arg(file)
            .arg("-o")
            .arg(&program)
            .status()?
            .success()
    );
    let printed = String::from_utf8(Command::new(program).output()?.stdout)?;
    assert_eq!(printed.lines().count(), expressions.len());
    Ok(printed.lines().map(String::from).collect())
}

fn assert_same_in_pmix(declared: Vec<(String, String)>) -> Outcome<()> {
    let flags = Command::new("pkg-config")
        .args(["--cflags", "pmix"])
        .output()?;
    assert!(flags.status.success(), "this test needs PMIx's headers");
    let flags = String::from_utf8(flags.stdout)?;
    let expressions: Vec<_> = declared
        .iter()
        .map(|(expression, _)| expression.clone())
        .collect();
    let real = evaluate(&expressions, &Vec::from_iter(flags.split_whitespace()))?;
    assert_eq!(declared, Vec::from_iter(expressions.into_iter().zip(real)));
    Ok(())
}

#[test]
fn rust_declares_what_pmix_does() -> Outcome<()> {
    let mut declared = layouts! {
        pmix_status_t {}
        pmix_proc_t { nspace rank }
        pmix_byte_object_t { bytes size }
        pmix_envar_t { envar value separator }
        pmix_data_array_t { type_ size array }
        pmix_value_t { type_ data }
        pmix_info_t { key flags value }
        nearnic_device_t { uuid osname type_ }
        nearnic_query_t { proc_ key serial }
        nearnic_host_t { abi_version topology verbosity log parameter append_allocation append_inventory ask relay }
        nearnic_module_t {
            abi_version list_parameters open close allocate setup_local_network setup_fork collect_inventory
            deliver_inventory register_nspace deregister_nspace answer correct_rank open_asking begin_fork
        }
    };
    for &(name, key) in ALL_KEYS {
        declared.push((name.into(), key.to_str()?.into()));
    }
    declared.extend(
        ALL_NUMBERS
            .iter()
            .map(|&(name, value)| (name.into(), value.to_string())),
    );
    declared.extend(
        ALL_STATUSES
            .iter()
            .map(|&(name, value)| (name.into(), value.to_string())),
    );
    assert_same_in_pmix(declared)
}

#[test]
fn the_shims_header_declares_what_pmix_does() -> Outcome<()> {
    let header = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(OWN_HEADER))?;
    let constants = header
        .lines()
        .filter_map(|line| line.strip_prefix("#define PMIX_")?.split(' ').next());
    let mut expressions: Vec<_> = constants.map(|name| format!("PMIX_{name}")).collect();
    let layouts = layouts! {
        pmix_status_t {}
        pmix_data_type_t {}
        pmix_proc_t { nspace rank }
        pmix_value_t { type_ data }
        pmix_info_t { key flags value }
    };
    expressions.extend(layouts.into_iter().map(|(expression, _)| expression));
    expressions.extend(
        [
            "sizeof(pmix_topology_t)",
            "offsetof(pmix_topology_t, topology)",
        ]
        .map(String::from),
    );
    let own = evaluate(&expressions, &["-Ipmix-shim/abi"])?;
    assert_same_in_pmix(expressions.into_iter().zip(own).collect())
}
