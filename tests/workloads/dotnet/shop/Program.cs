// usage: shop <steady|reuse> <seconds>. It uses nothing newer than .NET Core 3.1.
// A line on standard input makes "steady" call precompiled code that it has not called before.
using System;
using System.Diagnostics;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Threading;

namespace Shop
{
    public class Cart
    {
        static long sink;
        static volatile bool prompted;

        [MethodImpl(MethodImplOptions.NoInlining)]
        public void Add(int count) { for (int i = 0; i < count; i++) sink = sink * 31 + i; }

        [MethodImpl(MethodImplOptions.NoInlining)]
        static void Later() { for (int i = 0; i < 100; i++) sink += new Uri("http://shop.example/a/../" + i).PathAndQuery.Length; }

        // Each makes a method, runs it and frees it, so that the other's may get its address.
        [MethodImpl(MethodImplOptions.NoInlining)] static void Even() { Make("MadeByEven")(new Cart()); sink++; }
        [MethodImpl(MethodImplOptions.NoInlining)] static void Odd() { Make("MadeByOdd")(new Cart()); sink++; }

        static Action<Cart> Make(string name)
        {
            var method = new DynamicMethod(name, null, new[] { typeof(Cart) }, typeof(Cart));
            var code = method.GetILGenerator();
            for (int call = 0; call < 2; call++)
            {
                code.Emit(OpCodes.Ldarg_0);
                code.Emit(OpCodes.Ldc_I4, 5000000);
                code.Emit(OpCodes.Call, typeof(Cart).GetMethod("Add"));
            }
            // A frame pointer is kept by a method that allocates on the stack.
            code.Emit(OpCodes.Ldc_I4, 4096);
            code.Emit(OpCodes.Localloc);
            code.Emit(OpCodes.Ldc_I4_0);
            code.Emit(OpCodes.Stind_I4);
            code.Emit(OpCodes.Ret);
            return (Action<Cart>)method.CreateDelegate(typeof(Action<Cart>));
        }

        static void Free() { for (int i = 0; i < 3; i++) { GC.Collect(); GC.WaitForPendingFinalizers(); } }

        public static void Main(string[] args)
        {
            new Thread(() => prompted = Console.ReadLine() != null) { IsBackground = true }.Start();
            Console.WriteLine("ready " + Environment.Version);
            for (var clock = Stopwatch.StartNew(); clock.Elapsed.TotalSeconds < int.Parse(args[1]);)
            {
                if (args[0] == "reuse") { Even(); Free(); Odd(); Free(); }
                else if (prompted) Later();
                else new Cart().Add(100000);
            }
            Console.WriteLine("done");
        }
    }
}
