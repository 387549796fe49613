// Ends in one of the ways in which Go's runtime gives up.
package main

import (
	"os"
	"runtime/debug"
	"sync"
)

type box struct{ value int }

//go:noinline
func (b *box) add(x int) int { return b.value + x }

//go:noinline
func recurse(depth int) int { return recurse(depth+1) + 1 }

//go:noinline
func release(lock *sync.Mutex) { lock.Unlock() }

func main() {
	debug.SetMaxStack(1 << 20)
	switch os.Args[1] {
	case "nil":
		var none *box
		os.Exit(none.add(5))
	case "overflow":
		os.Exit(recurse(0))
	case "unlock":
		release(new(sync.Mutex))
	}
}
