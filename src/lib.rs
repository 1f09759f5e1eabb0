//! `libnearnic.so`, the PMIx component. Its interface is `include/nearnic.h`; its logic is `nearnic-core`.

mod plugin;
mod pmix;
