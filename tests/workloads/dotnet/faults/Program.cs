// usage: faults PHASE...; runs each phase when a line comes on standard input, and then prints what
// the app's own counters say of it, as JSON.
using System;
using System.Diagnostics;
using System.Runtime;
using System.Runtime.CompilerServices;
using System.Threading;
using System.Threading.Tasks;

class SoldOut : Exception { public SoldOut() : base("the card of Secret Customer") { } }
class Declined : Exception { }
class Node { public Node Next; public long A = 1, B = 2, C = 3; }

static class Checkout
{
    const MethodImplOptions Kept = MethodImplOptions.NoInlining;
    static readonly object Gate = new object();
    static readonly byte[][] Recent = new byte[64][];
    static long throws, waitedTicks;
    static Node kept;

    [MethodImpl(Kept)] static void Reserve() { try { throws++; throw new SoldOut(); } catch (SoldOut) { } }
    [MethodImpl(Kept)] static void Pay() { try { throws++; throw new Declined(); } catch (Declined) { } }
    static void Throw() { Reserve(); Reserve(); Reserve(); Pay(); }

    // Three quarters of the bytes are arrays, of which some are large. The rest stay alive for a while.
    [MethodImpl(Kept)] static void Render(int round)
    {
        for (int i = 0; i < 600; i++) Recent[i % 64] = new byte[976];
        if (round % 4 == 0) Recent[0] = new byte[1_200_000 - 24];
    }

    [MethodImpl(Kept)] static void Cache(int round)
    {
        if (round % 100 == 0) kept = null;
        for (int i = 0; i < 6250; i++) kept = new Node { Next = kept };
    }

    [MethodImpl(Kept)] static void Enter(Action hold)
    {
        long asked = Stopwatch.GetTimestamp();
        lock (Gate) { waitedTicks += Stopwatch.GetTimestamp() - asked; hold(); }
    }

    [MethodImpl(Kept)] static async Task ComputeAsync()
    {
        await Task.Yield();
        for (int round = 0; round < 100; round++) { Throw(); Thread.Sleep(5); }
    }

    [MethodImpl(Kept)] static int FetchPrices() { Task.Delay(1000).Wait(); return 1; }

    static void For(double seconds, Action<int> work)
    {
        var clock = Stopwatch.StartNew();
        for (int round = 0; clock.Elapsed.TotalSeconds < seconds; round++) work(round);
    }

    static void OnThreads(int count, ThreadStart work)
    {
        var threads = new Thread[count];
        for (int i = 0; i < count; i++) (threads[i] = new Thread(work)).Start();
        foreach (var thread in threads) thread.Join();
    }

    static void OnPool(int count, Action work)
    {
        var tasks = new Task[count];
        for (int i = 0; i < count; i++) tasks[i] = Task.Run(work);
        Task.WaitAll(tasks);
    }

    static void Run(string phase)
    {
        switch (phase)
        {
            case "calm":
                ComputeAsync().Wait();
                OnThreads(3, () => For(1, _ => { Enter(() => Thread.Sleep(10)); Thread.Sleep(1); }));
                for (int round = 0; round < 240; round++) { Render(round); Cache(round); Thread.Sleep(10); }
                break;
            case "throws": For(5, _ => Throw()); break;
            case "allocations": For(5, round => { Render(round); Cache(round); }); break;
            case "locks": OnThreads(16, () => For(5, _ => { Enter(() => Thread.Sleep(0)); Enter(() => Thread.SpinWait(500)); Thread.Yield(); })); break;
            case "convoy": OnThreads(4, () => For(2, _ => Enter(() => Thread.Sleep(5)))); break;
            case "starvation": OnPool(Environment.ProcessorCount + 4, () => Thread.Sleep(2000)); break;
            case "blocking": OnPool(8 * Environment.ProcessorCount, () => FetchPrices()); break;
        }
    }

    static long[] Counters() => new[]
    {
        GC.CollectionCount(0), GC.CollectionCount(1), GC.CollectionCount(2), 100 * GC.GetTotalPauseDuration().Ticks,
        GC.GetTotalAllocatedBytes(true), throws, waitedTicks, JitInfo.GetCompiledMethodCount(),
    };

    static void Main(string[] phases)
    {
        // A process is listened to once it has been sampled.
        new Thread(() => { for (; ; Thread.Sleep(20)) Thread.SpinWait(20_000); }) { IsBackground = true }.Start();
        Console.WriteLine("ready");
        string[] names = { "gen0", "gen1", "gen2", "pause_ns", "bytes", "throws", "wait_ns", "methods" };
        foreach (string phase in phases)
        {
            Console.ReadLine();
            long[] before = Counters();
            Run(phase);
            // A background collection may still be at work.
            GC.Collect();
            long[] after = Counters();
            var fields = new string[names.Length];
            for (int i = 0; i < names.Length; i++) fields[i] = $"\"{names[i]}\": {after[i] - before[i]}";
            Console.WriteLine("{" + string.Join(", ", fields) + "}");
        }
        Console.ReadLine();
    }
}
