/* Decode TIFF's LZW, with one work-group for each stream. OpenCL C 1.2.
 *
 * A run is the codes between two CLEARs. The width of a code depends only on its place in its run,
 * and code FIRST_STRING + n stands for the string of the run's nth code and the first byte of the
 * next one's. So a run needs no table built in order, and all its codes are decoded at once.
 *
 * packed   the streams, and then two bytes to spare
 * streams  int [stream][STREAM_FIELDS]: a range of bits in `packed`, and of bytes in `out`
 * filled   uint [stream]: 1 if it filled its range, or 0 if it is damaged or of a rare kind
 * Launch   over (one work-group, streams), where a work-group is a power of two
 * On a CPU decode.lzw, which accepts every stream that this does
 */

enum { CLEAR = 256, STOP = 257, FIRST_STRING = 258, LONGEST_RUN = 4096, LARGEST_GROUP = 1024 };
enum { BIT, END_BIT, AT, END_AT, STREAM_FIELDS };

/* Return how many bits of a run come before its nth code. Codes grow from 9 bits to 12. */
static int bits_before(int n)
{
    return 9 * n + max(n - 254, 0) + max(n - 766, 0) + max(n - 1790, 0);
}

/* Return the nth code of the run that starts at `bit`, or STOP if it is absent or not yet known. */
static int code_at(__global const uchar *packed, int bit, int end_bit, int n)
{
    const int from = bit + bits_before(n), to = bit + bits_before(n + 1);
    if (to > end_bit)
        return STOP;
    const int word = packed[from / 8] << 16 | packed[from / 8 + 1] << 8 | packed[from / 8 + 2];
    const int code = word >> (24 - (to - from) - from % 8) & ((1 << (to - from)) - 1);
    return code < FIRST_STRING + n ? code : STOP;
}

/* Return the sum of the values of the items up to this one, which `sums` then holds for each. */
static int running_sum(__local int *sums, int value)
{
    const int me = convert_int(get_local_id(0)), items = convert_int(get_local_size(0));
    for (int back = 1; back < items; back *= 2) {
        sums[me] = value;
        barrier(CLK_LOCAL_MEM_FENCE);
        value += me >= back ? sums[me - back] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    sums[me] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    return value;
}

__kernel void lzw(__global const uchar *packed, __global const int *streams, __global uchar *out,
                  __global uint *filled)
{
    __local ushort codes[LONGEST_RUN], lengths[LONGEST_RUN];
    __local uchar first_bytes[LONGEST_RUN];
    __local int sums[LARGEST_GROUP], run_length;
    const int me = convert_int(get_local_id(0)), items = convert_int(get_local_size(0));
    __global const int *stream = streams + get_global_id(1) * STREAM_FIELDS;
    const int end_bit = stream[END_BIT], end = stream[END_AT];
    int bit = stream[BIT] + 9, at = stream[AT];
    /* A stream of nothing but short runs would hold the device for far longer than a CPU needs. */
    int runs_left = code_at(packed, bit - 9, end_bit, 0) == CLEAR ? 8 + (end_bit - bit) / 4096 : 0;

    while (runs_left > 0 && at < end) {
        if (me == 0)
            run_length = LONGEST_RUN;
        barrier(CLK_LOCAL_MEM_FENCE);
        int stop = LONGEST_RUN;
        for (int n = me; n < stop; n += items) {
            const int code = code_at(packed, bit, end_bit, n);
            codes[n] = convert_ushort(code);
            stop = code == CLEAR || code == STOP ? n : stop;
        }
        if (stop < LONGEST_RUN)
            atomic_min(&run_length, stop);
        barrier(CLK_LOCAL_MEM_FENCE);

        const int count = run_length, share = (count + items - 1) / items;
        const int first = min(me * share, count), last = min(first + share, count);
        const bool is_cleared = count < LONGEST_RUN && codes[count] == CLEAR;
        int bytes = 0;
        for (int n = first; n < last; n++) {
            int code = codes[n], length = 1;
            for (; code >= FIRST_STRING; length++)
                code = codes[code - FIRST_STRING];
            first_bytes[n] = convert_uchar(code);
            lengths[n] = convert_ushort(length);
            bytes += length;
        }
        int start = at + running_sum(sums, bytes) - bytes;
        for (int n = first; n < last && start < end; start += lengths[n++]) {
            int code = codes[n];
            for (int place = start + lengths[n] - 1; place > start; place--) {
                if (place < end)
                    out[place] = first_bytes[code - FIRST_STRING + 1];
                code = codes[code - FIRST_STRING];
            }
            out[start] = first_bytes[n];
        }
        at += sums[items - 1];
        bit += bits_before(count + 1);
        runs_left = is_cleared ? runs_left - 1 : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (me == 0)
        filled[get_global_id(1)] = at >= end ? 1u : 0u;
}

/* Undo predictor 3 for float32, with one work-group for each row of `size` bytes. */
__kernel void unpredict(__global const uchar *predicted, int size, __global uchar *floats)
{
    __local int sums[LARGEST_GROUP];
    const int me = convert_int(get_local_id(0)), items = convert_int(get_local_size(0));
    const int share = (size + items - 1) / items, width = size / 4;
    const int first = min(me * share, size), last = min(first + share, size);
    const size_t row = get_global_id(1) * convert_uint(size);
    int own = 0;
    for (int at = first; at < last; at++)
        own += predicted[row + at];
    int total = running_sum(sums, own) - own;
    for (int at = first; at < last; at++) {
        total += predicted[row + at];
        floats[row + 4 * (at % width) + 3 - at / width] = convert_uchar(total & 255);
    }
}
