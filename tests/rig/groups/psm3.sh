# PSM3, from Intel's build of libfabric. It needs AVX2, which the emulated CPU lacks, so this group runs on the host: on
# two interfaces, named as the cards of a replayed machine. fi_info lists the devices that PSM3 is willing to use.
# shellcheck shell=bash disable=SC2154,SC2016

if [[ ! -f $psm3/lib/libpsm3-fi.so ]]; then
    missing "conda-forge's PSM3"
    return
elif ! grep -qw avx2 /proc/cpuinfo; then
    skip "PSM3, which needs AVX2"
    return
fi

# with_psm3 CONF_LINE NAME=VALUE... COMMAND...: in namespaces with those interfaces, and that line in /etc/psm3.conf.
cat >"$work/bin/with_psm3" <<'SCRIPT'
#!/usr/bin/env -S unshare --net --mount sh -eu
mount -t sysfs sysfs /sys
ip link add name hfi1_0 type veth peer name hfi1_1
for card in 0 1; do ip address add "198.18.0.1$card/24" dev "hfi1_$card" && ip link set "hfi1_$card" up; done
until [ "$(cat /sys/class/net/hfi1_?/operstate | uniq)" = up ]; do sleep 0.1; done
etc=$(mktemp -d)
echo "$1" >"$etc/psm3.conf"
shift
mount -t overlay -o "lowerdir=$etc:/etc" etc /etc
env "$@" fi_info -p psm3 | sed -n 's/^ *domain: \(hfi1_.$\|autoselect:.*\)/\1/p' | sort -u
SCRIPT
chmod +x "$work/bin/with_psm3"
sed 's/0207 \[15b3:101b/0208 [8086:24f0/; s/mlx5_/hfi1_/' "$mini" >omni-path.xml
placed=(CUDA_VISIBLE_DEVICES=0 FI_PROVIDER_PATH="$psm3/lib" LD_LIBRARY_PATH="$psm3/lib" nearnic exec --topology omni-path.xml --libraries psm3 --)

gives "PSM3: takes the card that it is given" hfi1_1 with_psm3 '' "${placed[@]}"
gives "PSM3: stripes over every rail under PSM3_MULTIRAIL" "autoselect:hfi1_0;hfi1_1" with_psm3 '' PSM3_MULTIRAIL=1 "${placed[@]}"
gives "PSM3: and if psm3.conf sets it" "autoselect:hfi1_0;hfi1_1" with_psm3 PSM3_MULTIRAIL=1 "${placed[@]}"
gives "PSM3: keeps every card of PSM3_MULTIRAIL_MAP" "autoselect:hfi1_0;hfi1_1" \
    with_psm3 '' PSM3_MULTIRAIL=1 PSM3_MULTIRAIL_MAP=hfi1_0,hfi1_1 "${placed[@]}"
gives "PSM3: and of one in psm3.conf" "autoselect:hfi1_0;hfi1_1" \
    with_psm3 PSM3_MULTIRAIL_MAP=hfi1_0,hfi1_1 PSM3_MULTIRAIL=1 "${placed[@]}"
gives "PSM3: keeps every interface with PSM3_HAL=sockets" "hfi1_0 | hfi1_1" with_psm3 '' PSM3_HAL=sockets "${placed[@]}"
gives "PSM3: a device list in psm3.conf stays" hfi1_0 with_psm3 PSM3_NIC=hfi1_0 "${placed[@]}"
