// Writes a profile of itself with Go's own profiler.
//
//	./self_profile FILE STEADY_MS SLOW_MS
package main

import (
	"log"
	"os"
	"runtime/pprof"
	"strconv"
	"syscall"
	"time"
)

var sink uint64

func cpuTime() time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		log.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

//go:noinline
func steady() {
	for i := uint64(0); i < 1_000_000; i++ {
		sink += i
	}
}

//go:noinline
func slow() {
	for i := uint64(0); i < 1_000_000; i++ {
		sink ^= i
	}
}

// Runs for a length of CPU time, so that a busy machine gives as many samples.
func repeat(work func(), millis string) {
	length, err := strconv.Atoi(millis)
	if err != nil {
		log.Fatal(err)
	}
	for end := cpuTime() + time.Duration(length)*time.Millisecond; cpuTime() < end; {
		work()
	}
}

func main() {
	file, err := os.Create(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	if err := pprof.StartCPUProfile(file); err != nil {
		log.Fatal(err)
	}
	repeat(steady, os.Args[2])
	repeat(slow, os.Args[3])
	pprof.StopCPUProfile()
}
