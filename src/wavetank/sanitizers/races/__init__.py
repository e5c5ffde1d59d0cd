"""The race checker: a happens-before detector like FastTrack and ThreadSanitizer, whose threads are waves.

Two accesses race if they share a byte, come from different waves, at least one writes, and neither happens
before the other. The code here runs at translation, and generates the native routines that do the checking:
`f.when(...)` emits a branch, while a plain `if` chooses what to emit.

The algorithm
-------------
1. Each wave has a number, unique on the device, and a logical time, its *tick*. The tick advances at each
   store and barrier. An *epoch* packs the two into 64 bits, with the access's instruction, kind and bytes
   (`epochs`).
2. Each wave has a *vector clock*: for every other wave, the last tick that happens before this wave's next
   instruction (`clocks`).
3. Each 4-byte word of LDS and of writable global memory has a *shadow cell*, with the epochs of its last
   write and of up to two reads (`cells`).
4. An access compares the epochs in its cells with its wave's clock (`happens_before`), reports those that
   the clock does not cover, and then records its own. `fast_path` takes whole words that are plainly in
   order, many at a time. It leaves the rest to `slow_path`, which handles every case and makes the reports.
5. Synchronisation moves clocks. A *release* joins the wave's clock into a shared one, and an *acquire* joins
   a shared one into the wave's. That happens at barriers (`barriers`), at flags in memory
   (`release_acquire`), and at a workgroup's atomics and barrier objects (`sync_objects`). Order between
   dispatches needs no clocks: each is told which earlier ones streams and events have not put before it.

What differs from a CPU's detector
----------------------------------
- Machine code does not say which accesses synchronise. `memory_model` reads that from their scope bits,
  `implicit_atomics` from the code around them, and `widened_atomics` sees through compare-and-swap loops.
- A store is *in flight* until a wait covers it, and until then no release covers it (`in_flight`).
  Asynchronous copies run beside their wave, so their queues count as further threads (`async_copies`).
- Caches are not coherent between workgroups, so order is not enough there: `happens_before` also asks that
  the writer wrote its cache back, and that the reader invalidated its own.
- There may be millions of waves, so a clock is exact only for the wave's own cluster, and tables have fixed
  sizes. Whatever is forgotten counts as ordered: that can hide a race, but cannot invent one.
- Compilers load values that they never use, so `sanitizers.uses` holds a load back until it is used.

How it gets into a kernel
-------------------------
`instrumenter` adds a call before each memory instruction and wait, which notes in the wave's state what the
instruction means. `sanitizers.wrapper` surrounds the routines that then access memory or pass a barrier, and
calls `accesses` or `barriers` from there.
"""
