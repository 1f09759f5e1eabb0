# What the suites that drive the component through a PMIx server share.
# shellcheck shell=bash disable=SC2034

# shellcheck source=tests/launch/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../launch/lib.sh"
here=$root/tests/c

# passes NAME COMMAND...: a C test whose checks all hold.
passes() { ends "$1" 0 '^all checks passed' "${@:2}"; }

# has NAME VARIABLE EXPECTED: `drive` ran well, and gave its ranks these values of VARIABLE, in order, joined by spaces.
has() {
    local values
    values=$(sed -n "s/^[^ ]* [0-9]* $2=//p" <<<"$output" | paste -sd ' ')
    if [[ $status == 0 && $values == "$3" ]] && spoke; then pass "$1"; else fail "$1" "expected $2: $3"; fi
}

# told NAME PATTERN...: the last command ran well, and nearnic's messages were these, one each, in order.
told() {
    local name=$1 lines index=0 pattern
    shift
    mapfile -t lines < <(grep '^nearnic: ' <<<"$errors")
    for pattern; do [[ ${lines[index]:-} =~ $pattern ]] && index=$((index + 1)); done
    if ((status == 0 && index == $# && ${#lines[@]} == $#)) && spoke; then pass "$name"; else fail "$name" "expected: $*"; fi
}

# live_cards SYSFS STATE_OF_mlx5_0: the two cards of the replayed machine, in a sysfs tree.
live_cards() {
    fake_card "$1" mlx5_1 0000:12:00.0 '4: ACTIVE'
    fake_card "$1" mlx5_0 0000:92:00.0 "$2"
    mkdir -p "$1"/bus/pci/devices/0000:{11,91}:00.0
}

# on_pmix NAME: sets $with to what runs a program on that PMIx, or fails if it is not installed.
on_pmix() {
    local tree=$hosts/debian-pmix/$1 libraries
    case $1 in
    installed) with=(env) ;;
    /*) with=(env LD_LIBRARY_PATH="$1/lib") && [[ -e $1/lib/libpmix.so.2 ]] ;;
    *)
        # Another release's libraries need its own loader.
        libraries=$tree/usr/lib/$(cc -print-multiarch)
        with=(env PMIX_PKGLIBDIR="$libraries/pmix2/lib/pmix" HWLOC_PLUGINS_PATH=/none "$libraries"/ld-linux* --library-path "$libraries")
        [[ -d $tree ]]
        ;;
    esac
}
