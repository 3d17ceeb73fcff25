// Goroutines that block, grow their stacks, yield and recover from a panic.
package main

import (
	"fmt"
	"os"
	"runtime"
	"sync"
)

var sink int

//go:noinline
func deep(n int) int {
	var room [64]int
	room[n%64] = n
	if n == 0 {
		return 0
	}
	return deep(n-1) + room[(n+1)%64]
}

//go:noinline
func made(i int) int { return i + 1 }

//go:noinline
func used(i int) { sink += i }

//go:noinline
func produce(out chan int) {
	for i := 0; i < 50; i++ {
		out <- made(i)
	}
	sink += deep(99)
	close(out)
}

//go:noinline
func consume(in chan int) {
	for i := range in {
		used(i)
		if i == 25 {
			runtime.Gosched()
		}
	}
}

//go:noinline
func fail(p *int) { *p = 1 }

//go:noinline
func survive() {
	defer func() { recover() }()
	fail(nil)
}

func main() {
	var group sync.WaitGroup
	for i := 0; i < 4; i++ {
		pipe := make(chan int)
		group.Add(2)
		go func() { produce(pipe); group.Done() }()
		go func() { consume(pipe); survive(); group.Done() }()
	}
	group.Wait()
	if len(os.Args) > 1 {
		fmt.Println(made(1))
		used(len(fmt.Sprint(os.Args)))
		fail(nil)
	}
}
