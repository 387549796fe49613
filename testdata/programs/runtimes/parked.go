// Parks goroutines in several ways, and crashes.
package main

import (
	"os"
	"sync"
	"syscall"
	"time"
)

//go:noinline
func receive(channel chan int) { <-channel }

func descend(depth int, lock *sync.Mutex) {
	if depth > 0 {
		descend(depth-1, lock)
	}
	lock.Lock()
}

func main() {
	var lock sync.Mutex
	lock.Lock()
	reader, writer, _ := os.Pipe()
	go receive(make(chan int))
	go descend(3, &lock)
	go func() { time.Sleep(time.Hour) }()
	go func() { syscall.Read(int(reader.Fd()), make([]byte, 1)) }()
	time.Sleep(100 * time.Millisecond)
	syscall.Kill(os.Getpid(), syscall.SIGABRT)
	time.Sleep(time.Hour)
	writer.Close()
}
