# Source this from bash or zsh, wherever the folder is.
# shellcheck shell=bash
nearnic_home=$(CDPATH='' builtin cd -- "$(dirname "${BASH_SOURCE:-$0}")" >/dev/null && pwd -P)
case :$PATH: in
":$nearnic_home/bin:"*) ;;
*) export PATH="$nearnic_home/bin:$PATH" ;;
esac
# PMIx is told by links in ~/.pmix/components. Its variable for the search path would not reach daemons on other nodes,
# and before PMIx 4.2.1 it hides PMIx's own components, so that mpirun aborts. A copy that is no link is not ours.
nearnic_link=$HOME/.pmix/components/pmix_mca_pnet_nearnic.so
if [[ ! $nearnic_link -ef $nearnic_home/lib/nearnic/libnearnic.so && (-L $nearnic_link || ! -e $nearnic_link) ]]; then
    "$nearnic_home/bin/nearnic-setup" pmix >&2 || true
fi
unset nearnic_home nearnic_link
