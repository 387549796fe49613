// Crashes with tail calls, exceptions, native callbacks and threads on the stacks.
module Crash

open System
open System.Runtime.CompilerServices
open System.Runtime.InteropServices
open System.Threading

type Callback = delegate of int -> int

[<DllImport("bridge.so")>]
extern int bridge(Callback callback, int value)

[<DllImport("libc")>]
extern void abort()

[<MethodImpl(MethodImplOptions.NoInlining)>]
let stop (kept: string) =
    abort ()
    kept.Length

type IStep =
    abstract Narrow: int * string -> int
    abstract Wide: int * string * int64 * int64 * int64 * int64 * int64 * int64 -> int

// Wide takes arguments on the stack and Narrow has none there, so that call needs the helper.
type Step() =
    member val Other: IStep = Unchecked.defaultof<IStep> with get, set

    interface IStep with
        member this.Narrow(n, text) = this.Other.Wide(n - 1, text, 1L, 2L, 3L, 4L, 5L, 6L)
        member this.Wide(n, text, _, _, _, _, _, _) =
            if n <= 0 then stop text + 1 else this.Other.Narrow(n - 1, text)

[<MethodImpl(MethodImplOptions.NoInlining)>]
let recurse (text: string) =
    let step = Step()
    step.Other <- step
    (step :> IStep).Narrow(7, text) + 1

// Too large to be inlined: NoInlining would also forbid its tail call.
let jumper (text: string) =
    let mutable longer = text
    while longer.Length < 20 do
        longer <- longer.ToUpper() + longer.ToLower() + longer.Trim() + longer.Substring 1
        longer <- longer.Replace("a", "b").Replace("c", "d").PadLeft(9).PadRight(11).Insert(1, "x")
        longer <- longer.ToUpper() + longer.ToLower() + longer.Trim() + longer.Substring 1
    recurse longer

[<MethodImpl(MethodImplOptions.NoInlining)>]
let fail (text: string) = text.Length

[<MethodImpl(MethodImplOptions.NoInlining)>]
let guarded (way: string) =
    let kept = Text.StringBuilder(way)
    try
        if way = "throw" then failwith way else fail null + 1
    with _ ->
        jumper way + kept.Length

[<EntryPoint>]
let main arguments =
    let way = arguments[0]
    for n in 1..2 do
        let own = Array.create n way
        Thread((fun () -> Thread.Sleep -1; GC.KeepAlive own), IsBackground = true).Start()
    Thread.Sleep 200
    let callback = Callback(fun n -> n + (if way = "plain" then jumper way else guarded way))
    let result = bridge (callback, 1)
    GC.KeepAlive callback
    result
