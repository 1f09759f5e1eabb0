# From the logs of all ranks: how many connected, the rings, their GB/s in all, the sends over the network, those without
# GPUDirect, the queue pairs between nodes, those between unlike cards, those on a card that is no rail of the
# model, and the last NCCL_IB_HCA.
BEGIN { list = "unset" }
/^ncclCommInitRank: 0$/ { connected++ }
# Pattern 4 is the ring. The job runs at its weakest node's count and speed.
/NCCL INFO Pattern 4,/ {
    split($0, after, /nChannels |, bw [0-9.]+\//)
    if (!rings || after[2] + 0 < rings) rings = after[2] + 0
    if (!speed || after[3] + 0 < speed) speed = after[3] + 0
}
/\[send\] via NET/ { sends++; indirect += !/GDRDMA/ }
/^queue pair: / { pairs++; crossed += $3 != $4; strays += $3 !~ /^r[0-9]/ }
/NCCL_IB_HCA set to / { list = $NF }
END { print connected + 0, rings + 0, int(rings * speed), sends + 0, indirect + 0, pairs + 0, crossed + 0, strays + 0, list }
