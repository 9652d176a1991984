package main

import (
	"math/bits"
	"os"
)

func main() { println(bits.OnesCount(uint(len(os.Args)))) }
