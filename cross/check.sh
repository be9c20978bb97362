#!/bin/sh
# Run the C tests of an Arm build on other emulated CPUs, and check that its kernels are vectorised.
# Usage: cross/check.sh BUILD_DIR
set -eu
build=$1

emulate() {
    echo "$1: expecting $2"
    qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu "$1" "$build/tests/c/test_kernels" "$2"
}

# Fail if a loop of instruction set $1 never names a vector register, whose prefix is $2.
expect_vectors() {
    aarch64-linux-gnu-objdump -d "$build/c/kernels/libkernels_$1.a.p/loops.c.o" |
        awk -v set="$1" -v register="[ \t{]$2[0-9]+[.][0-9]*[bhsd]" -v excused="$3" '
            />:$/ { name = $2; lines[name] = 0; next }
            /:\t/ { lines[name]++ }
            $0 ~ register { vectors[name]++ }
            # A plain copy names no lanes: it stores whole registers at a running index.
            /\tstr\tq[0-9]+, \[x[0-9]+, x[0-9]+\]/ { vectors[name]++ }
            END {
                # A function of a few instructions only jumps to an identical one.
                for (name in lines) {
                    if (vectors[name]) {
                        loops++
                    } else if (lines[name] > 4 && name !~ excused) {
                        print set ": " name " is not vectorised"
                        failed = 1
                    }
                }
                print set ": " loops + 0 " vectorised loops"
                exit failed || !loops
            }'
}

expect_vectors sve z '^$'
# NEON cannot multiply 64-bit integers, and GCC 12 leaves a bare float16 widening scalar.
expect_vectors neon v 'prod_i64|f16_to_partial'
emulate a64fx sve
emulate max,sve256=on sve
emulate cortex-a72 neon
