# The session that ./quickstart shows. To run it yourself, with trstub in PATH:
#   gcc -g -o orders orders.c && trstub gdb -x orders.gdb -- ./orders
echo (gdb) continue\n
continue
echo (gdb) backtrace\n
backtrace

echo \n-- The customer is null, and the backtrace cannot say why. Go back to the write:\n\n
echo (gdb) watch -l order->customer\n
watch -l order->customer
echo (gdb) reverse-continue\n
reverse-continue

echo \n-- That line cleared the pointer. Every frame and variable is as it was then:\n\n
echo (gdb) backtrace\n
backtrace
echo (gdb) print *order->customer\n
print *order->customer
echo (gdb) record function-call-history /cl -\n
record function-call-history /cl -
