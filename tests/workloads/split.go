// serve -> heavy -> spin takes 75% of the time, and serve -> light -> spin 25%. Usage: split DURATION
package main

import (
	"os"
	"time"
)

var sink int

//go:noinline
func spin(rounds int) {
	total := sink
	for i := 0; i < rounds; i++ {
		total = (total*31 + i) % 1000003
	}
	sink = total
}

func heavy() { spin(30000) }

func light() { spin(10000) }

//go:noinline
func serve(duration time.Duration) {
	for end := time.Now().Add(duration); time.Now().Before(end); {
		heavy()
		light()
	}
}

func main() {
	duration, _ := time.ParseDuration(os.Args[1])
	serve(duration)
}
