# A sysfs tree for samples/mini-2cpu.xml: on each socket a GPU and a card, behind one PCI switch.
# shellcheck shell=bash

# shellcheck source=tests/launch/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../launch/lib.sh"

# put FOLDER NAME=VALUE...
put() {
    local folder=$1 file
    shift
    mkdir -p "$folder"
    for file; do echo "${file#*=}" >"$folder/${file%%=*}"; done
}

# capability FUNCTION ID CONTROL: its configuration space has AER, and then that extended capability.
capability() {
    local bytes
    printf -v bytes '\\x%02x' 1 0 0x81 0x10 0 0 0 0 "$2" 0 1 0 0x5f 0 $(($3 & 255)) $(($3 >> 8))
    printf '%256s%b' '' "$bytes" >"$1/config"
}

# pcie_errors FUNCTION COUNT [ADVISORY]
pcie_errors() {
    printf 'RxErr %d\nBadTLP 0\nNonFatalErr %d\nTOTAL_ERR_COR %d\n' "$2" "${3:-0}" $(($2 + ${3:-0})) >"$1/aer_dev_correctable"
}

# pci_function SYSFS FOLDER NAME=VALUE...
pci_function() {
    put "$1/$2" {current,max}_link_speed='16.0 GT/s PCIe' {current,max}_link_width=16 "${@:3}"
    capability "$1/$2" 0x0d 0
    ln -s "../../../$2" "$1/bus/pci/devices"
}

# healthy FOLDER: makes FOLDER/sys afresh, with no history beside it.
healthy() {
    local sys=$1/sys socket name top bus folder switch
    rm -rf "$1"
    mkdir -p "$sys/bus/pci/devices"
    for socket in "mlx5_1 0 1" "mlx5_0 8 9"; do
        read -r name top bus <<<"$socket"
        switch=devices/pci0000:${top}0/0000:${top}0:01.0/0000:${top}1:00.0
        for folder in "${switch%/*}" "$switch" "$switch/0000:${bus}0:0"{1,2}.0; do pci_function "$sys" "$folder"; done
        pci_function "$sys" "$switch/0000:${bus}0:01.0/0000:${bus}1:00.0" vendor=0x10de device=0x20b0
        pci_function "$sys" "$switch/0000:${bus}0:02.0/0000:${bus}2:00.0"
        put "$sys/kernel/iommu_groups/${bus}2" type=identity
        ln -sr "$sys/kernel/iommu_groups/${bus}2" "$sys/bus/pci/devices/0000:${bus}2:00.0/iommu_group"
        fake_card "$sys" "$name" "0000:${bus}2:00.0" '4: ACTIVE'
        folder=$sys/class/infiniband/$name
        put "$folder" fw_ver=20.39.1002 board_id=MT_0000000223
        put "$folder/ports/1" rate='200 Gb/sec (4X HDR)'
        put "$folder/ports/1/gids" 0=fe80:0000:0000:0000:0000:0000:0000:0001
        put "$folder/ports/1/counters" port_{xmit,rcv}_data=1000 symbol_error=0 link_downed=0
    done
}
