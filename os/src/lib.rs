//! The system calls that nearnic's front ends share, made safe.
