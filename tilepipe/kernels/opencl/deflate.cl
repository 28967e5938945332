/* Encode tiles of heights as a COG stores them: TIFF predictor 3, then a zlib stream (RFC 1950 and
 * 1951), after a leader (its size) and before a trailer (its last four bytes). OpenCL C 1.2.
 *
 * Predicted terrain repeats little except in runs of one byte, so a stream is one dynamic Huffman
 * block of literals and matches at distance 1. A strip is one byte plane of one row. Strips are
 * tokenised independently and in parallel, by three kernels: to count, to measure and to write.
 *
 * Built with SIDE set to a tile's width and height in pixels.
 *
 * heights  the levels that tiles are cut from, end to end; NaN is void, as is all beyond a level
 * tiles    int [tile][TILE_FIELDS]
 * tables   uint [tile][TABLE_FIELDS], zeroed
 * strips   uint [tile][STRIPS][STRIP_FIELDS]
 * sizes    uint [tile]: the framed bytes of each, or 0 if it is wholly void
 * out      the framed tiles end to end, zeroed; nothing is written past `capacity` words
 * Launch   in this file's order; `*_strips` over exactly (STRIPS, tiles), the others over
 *          (one work-group, tiles); a work-group is a power of two, and never spans tiles
 * On a CPU pixels.predict_floats, then any zlib
 */

enum { STRIPS = 4 * SIDE, END = 256, SYMBOLS = 286, LONGEST_CODE = 15, LONGEST_RUN = 258 };
enum { ADLER_MODULUS = 65521, LARGEST_GROUP = 64 };
/* This sums the leader, the zlib and block headers, 19 3-bit lengths and the 4-bit code lengths. */
enum { HEADER_BITS = 32 + 16 + 17 + 19 * 3 + (SYMBOLS + 2) * 4 };

enum { BASE, WIDTH, HEIGHT, LEFT, TOP, TILE_FIELDS };
/* A code is its bits, reversed for writing, with its length above them. */
enum { COUNTS = 0, CODES = SYMBOLS, VALID = 2 * SYMBOLS, ADLER, TABLE_FIELDS };
enum { BITS, SUM, RUNNING_SUM, STRIP_FIELDS };

/* ---- Reading a strip as tokens ---- */

typedef struct {
    __global const float *row; /* the strip's row in its level */
    int left, width;           /* the tile's first column; the level's width, or 0 outside it */
    uint nodata;
    int shift, run;            /* the byte plane's bit shift; repeats that have no token yet */
    uint before, previous;     /* the last raw byte, and the last predicted one */
    uint sum, running_sum;     /* for Adler-32 */
    bool valid;
} Strip;

typedef struct {
    int symbol, extra_bits;
    uint extra; /* with the distance's code, a single 0, on top */
} Token;

/* Each byte yields the run that it ends, if any, and then its literal unless it is a repeat. */
typedef struct {
    Token run;
    int times; /* how often to write `run`, which is a literal if too short for a match */
    uint literal;
} Tokens;

#define NO_BYTE 256u

static uint raw_byte(Strip *strip, int pixel, int shift)
{
    const int x = strip->left + pixel;
    const float z = x >= 0 && x < strip->width ? strip->row[x] : NAN;
    strip->valid |= !isnan(z);
    return ((isnan(z) ? strip->nodata : as_uint(z)) >> shift) & 255u;
}

static Strip open_strip(__global const float *heights, __global const int *tiles, uint nodata)
{
    __global const int *tile = tiles + get_global_id(1) * TILE_FIELDS;
    const int number = convert_int(get_global_id(0)), y = tile[TOP] + number / 4;
    const bool inside = y >= 0 && y < tile[HEIGHT];
    Strip strip;
    strip.row = heights + tile[BASE] + (inside ? y * tile[WIDTH] : 0);
    strip.left = tile[LEFT];
    strip.width = inside ? tile[WIDTH] : 0;
    strip.nodata = nodata;
    strip.shift = 24 - 8 * (number % 4);
    strip.run = 0;
    strip.previous = NO_BYTE; /* so that a strip starts with a literal */
    strip.sum = 0u;
    strip.running_sum = 0u;
    strip.valid = false;
    strip.before = number % 4 == 0 ? 0u : raw_byte(&strip, SIDE - 1, strip.shift + 8);
    return strip;
}

static Token run_token(int length)
{
    const int over = length - 3;
    const int extra_bits = over < 8 || length == LONGEST_RUN ? 0 : 29 - clz(over);
    Token token;
    token.symbol = length == LONGEST_RUN ? 285 : 257 + 4 * extra_bits + (over >> extra_bits);
    token.extra_bits = extra_bits + 1;
    token.extra = convert_uint(over & ((1 << extra_bits) - 1));
    return token;
}

/* Tokenise one byte. Call it SIDE + 1 times, so that all strips run in lockstep on a GPU. */
static Tokens advance(Strip *strip, int pixel)
{
    uint byte = NO_BYTE;
    if (pixel < SIDE) {
        const uint raw = raw_byte(strip, pixel, strip->shift);
        byte = (raw - strip->before) & 255u;
        strip->before = raw;
        strip->sum += byte;
        strip->running_sum += strip->sum;
    }
    const bool repeats = byte == strip->previous;
    Tokens tokens = {{convert_int(strip->previous), 0, 0u}, 0, repeats ? NO_BYTE : byte};
    strip->previous = byte;
    strip->run += repeats ? 1 : 0;
    if (!repeats || strip->run == LONGEST_RUN) {
        tokens.times = strip->run < 3 ? strip->run : 1;
        if (strip->run >= 3)
            tokens.run = run_token(strip->run);
        strip->run = 0;
    }
    return tokens;
}

static __global uint *table_of(__global uint *tables)
{
    return tables + get_global_id(1) * TABLE_FIELDS;
}

static __global uint *strip_record(__global uint *strips, size_t number)
{
    return strips + (get_global_id(1) * STRIPS + number) * STRIP_FIELDS;
}

__kernel void count_strips(__global const float *heights, __global const int *tiles, uint nodata,
                           __global uint *tables)
{
    __local uint counts[SYMBOLS];
    for (size_t symbol = get_local_id(0); symbol < SYMBOLS; symbol += get_local_size(0))
        counts[symbol] = 0u;
    barrier(CLK_LOCAL_MEM_FENCE);

    Strip strip = open_strip(heights, tiles, nodata);
    for (int pixel = 0; pixel <= SIDE; pixel++) {
        const Tokens tokens = advance(&strip, pixel);
        if (tokens.times > 0)
            atomic_add(counts + tokens.run.symbol, convert_uint(tokens.times));
        if (tokens.literal != NO_BYTE)
            atomic_inc(counts + tokens.literal);
    }
    if (strip.valid)
        atomic_or(table_of(tables) + VALID, 1u);
    barrier(CLK_LOCAL_MEM_FENCE);

    for (size_t symbol = get_local_id(0); symbol < SYMBOLS; symbol += get_local_size(0))
        atomic_add(table_of(tables) + COUNTS + symbol, counts[symbol]);
}

/* ---- Huffman codes ---- */

static uint reversed(uint bits, uint length)
{
    uint result = 0u;
    for (uint bit = 0u; bit < length; bit++)
        result |= ((bits >> bit) & 1u) << (length - 1u - bit);
    return result;
}

/* Build a Huffman tree over `leaves` ascending weights, by the two-queue method. Store each node's
 * depth in `links`, and return the greatest. */
static uint grow_tree(__local uint *weights, __local uint *links, int leaves)
{
    const int root = 2 * leaves - 2;
    int leaf = 0, inner = leaves;
    for (int node = leaves; node <= root; node++) {
        uint weight = 0u;
        for (int child = 0; child < 2; child++) {
            const bool take_leaf =
                leaf < leaves && (inner == node || weights[leaf] <= weights[inner]);
            const int taken = take_leaf ? leaf++ : inner++;
            weight += weights[taken];
            links[taken] = convert_uint(node);
        }
        weights[node] = weight;
    }
    uint deepest = 0u;
    links[root] = 0u;
    for (int node = root - 1; node >= 0; node--) {
        links[node] = links[links[node]] + 1u;
        deepest = max(deepest, links[node]);
    }
    return deepest;
}

__kernel void make_codes(__global uint *tables)
{
    __local uint counts[SYMBOLS], order[SYMBOLS], weights[2 * SYMBOLS], links[2 * SYMBOLS];
    __global uint *table = table_of(tables);
    const int first = convert_int(get_local_id(0)), step = convert_int(get_local_size(0));
    for (int symbol = first; symbol < SYMBOLS; symbol += step)
        counts[symbol] = symbol == END ? 1u : table[COUNTS + symbol];
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int symbol = first; symbol < SYMBOLS; symbol += step) {
        int rank = 0;
        for (int other = 0; other < SYMBOLS; other++)
            rank += counts[other] < counts[symbol] + (other < symbol ? 1u : 0u) ? 1 : 0;
        order[rank] = convert_uint(symbol);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (first != 0)
        return;

    int unused = 0;
    while (counts[order[unused]] == 0u)
        unused++;
    /* Overstating the rarest symbols makes the tree shallower. */
    uint least = 16u;
    do {
        least *= 2u;
        for (int rank = unused; rank < SYMBOLS; rank++)
            weights[rank - unused] = max(counts[order[rank]], least);
    } while (grow_tree(weights, links, SYMBOLS - unused) > LONGEST_CODE);

    /* Assign canonical codes, reusing `counts` for lengths and `weights` for the next codes. */
    for (int length = 0; length <= LONGEST_CODE; length++)
        weights[length] = 0u;
    for (int rank = unused; rank < SYMBOLS; rank++) {
        counts[order[rank]] = links[rank - unused];
        weights[links[rank - unused]]++;
    }
    uint code = 0u;
    for (int length = 1; length <= LONGEST_CODE; length++) {
        const uint how_many = weights[length];
        weights[length] = code;
        code = (code + how_many) << 1;
    }
    for (int symbol = 0; symbol < SYMBOLS; symbol++) {
        const uint length = counts[symbol];
        table[CODES + symbol] = reversed(weights[length]++, length) | (length << 16);
    }
}

/* ---- Sizes and offsets ---- */

__kernel void measure_strips(__global const float *heights, __global const int *tiles, uint nodata,
                             __global uint *tables, __global uint *strips)
{
    __global const uint *codes = table_of(tables) + CODES;
    Strip strip = open_strip(heights, tiles, nodata);
    uint bits = 0u;
    for (int pixel = 0; pixel <= SIDE; pixel++) {
        const Tokens tokens = advance(&strip, pixel);
        const uint each = (codes[tokens.run.symbol] >> 16) + convert_uint(tokens.run.extra_bits);
        bits += convert_uint(tokens.times) * each;
        bits += tokens.literal == NO_BYTE ? 0u : codes[tokens.literal] >> 16;
    }
    __global uint *record = strip_record(strips, get_global_id(0));
    record[BITS] = bits;
    record[SUM] = strip.sum;
    record[RUNNING_SUM] = strip.running_sum;
}

/* A Stretch holds the bit count and the partial Adler-32 sums of consecutive strips. */
typedef struct {
    uint bits, sum, running_sum;
} Stretch;

/* Return the totals of `before` followed by `after`, which covers `bytes` uncompressed bytes. */
static Stretch joined(Stretch before, Stretch after, uint bytes)
{
    const uint carried = bytes % ADLER_MODULUS * before.sum % ADLER_MODULUS;
    const Stretch both = {before.bits + after.bits, (before.sum + after.sum) % ADLER_MODULUS,
                          (before.running_sum + carried + after.running_sum) % ADLER_MODULUS};
    return both;
}

/* Replace each strip's BITS with its bit offset in its tile, and find the size and the Adler-32. */
__kernel void lay_out(__global uint *tables, __global uint *strips, __global uint *sizes)
{
    __local uint bits[LARGEST_GROUP], sums[LARGEST_GROUP], running_sums[LARGEST_GROUP];
    const uint me = convert_uint(get_local_id(0));
    const uint share = STRIPS / convert_uint(get_local_size(0));
    Stretch mine = {0u, 0u, 0u};
    for (uint number = me * share; number < (me + 1u) * share; number++) {
        __global const uint *record = strip_record(strips, number);
        const Stretch strip = {record[BITS], record[SUM], record[RUNNING_SUM]};
        mine = joined(mine, strip, SIDE);
    }
    bits[me] = mine.bits;
    sums[me] = mine.sum;
    running_sums[me] = mine.running_sum;
    barrier(CLK_LOCAL_MEM_FENCE);

    Stretch before = {HEADER_BITS, 1u, 0u};
    for (uint other = 0u; other < me; other++) {
        const Stretch theirs = {bits[other], sums[other], running_sums[other]};
        before = joined(before, theirs, share * SIDE);
    }
    uint bit = before.bits;
    for (uint number = me * share; number < (me + 1u) * share; number++) {
        __global uint *record = strip_record(strips, number);
        const uint length = record[BITS];
        record[BITS] = bit;
        bit += length;
    }
    if ((me + 1u) * share != STRIPS)
        return;
    __global uint *table = table_of(tables);
    const Stretch whole = joined(before, mine, share * SIDE);
    table[ADLER] = (whole.running_sum << 16) | whole.sum;
    sizes[get_global_id(1)] = table[VALID] ? (bit + (table[CODES + END] >> 16) + 7u) / 8u + 8u : 0u;
}

/* ---- Writing ---- */

typedef struct {
    __global uint *out;
    uint word, capacity, used;
    ulong bits;
} Pen;

static Pen pen_at(__global uint *out, uint capacity, uint tile_start, uint bit)
{
    bit += tile_start % 4u * 8u;
    const Pen pen = {out, tile_start / 4u + bit / 32u, capacity, bit % 32u, 0ul};
    return pen;
}

/* The write is atomic because neighbouring strips can share a word. */
static void flush(Pen *pen)
{
    const uint word = convert_uint(pen->bits & 0xFFFFFFFFul);
    if (word != 0u && pen->word < pen->capacity)
        atomic_or(pen->out + pen->word, word);
}

static void put(Pen *pen, uint bits, uint count)
{
    pen->bits |= convert_ulong(bits) << pen->used;
    pen->used += count;
    if (pen->used >= 32u) {
        flush(pen);
        pen->word++;
        pen->bits >>= 32;
        pen->used -= 32u;
    }
}

static void put_code(Pen *pen, uint code) { put(pen, code & 0xFFFFu, code >> 16); }

static void put_header(Pen *pen, __global const uint *codes, uint size)
{
    put(pen, size - 8u, 32u);
    put(pen, 0x0178u, 16u);
    put(pen, 5u, 3u); /* the last block, with its own codes */
    put(pen, SYMBOLS - 257u, 5u);
    put(pen, 1u, 5u); /* two distances, so that their code is complete */
    put(pen, 15u, 4u);
    /* The three repeat symbols come first, and are not used. Every length takes four bits. */
    for (int symbol = 0; symbol < 19; symbol++)
        put(pen, symbol < 3 ? 0u : 4u, 3u);
    for (int symbol = 0; symbol < SYMBOLS + 2; symbol++)
        put(pen, reversed(symbol < SYMBOLS ? codes[symbol] >> 16 : 1u, 4u), 4u);
}

__kernel void write_strips(__global const float *heights, __global const int *tiles, uint nodata,
                           __global uint *tables, __global uint *strips,
                           __global const uint *sizes, __global uint *out, uint capacity)
{
    const uint size = sizes[get_global_id(1)];
    if (size == 0u)
        return;
    uint start = 0u;
    for (size_t earlier = 0; earlier < get_global_id(1); earlier++)
        start += sizes[earlier];
    __global const uint *table = table_of(tables);

    const bool is_first = get_global_id(0) == 0;
    const uint bit = is_first ? 0u : strip_record(strips, get_global_id(0))[BITS];
    Pen pen = pen_at(out, capacity, start, bit);
    if (is_first)
        put_header(&pen, table + CODES, size);
    Strip strip = open_strip(heights, tiles, nodata);
    for (int pixel = 0; pixel <= SIDE; pixel++) {
        const Tokens tokens = advance(&strip, pixel);
        for (int time = 0; time < tokens.times; time++) {
            put_code(&pen, table[CODES + tokens.run.symbol]);
            put(&pen, tokens.run.extra, convert_uint(tokens.run.extra_bits));
        }
        if (tokens.literal != NO_BYTE)
            put_code(&pen, table[CODES + tokens.literal]);
    }
    if (get_global_id(0) == STRIPS - 1) {
        put_code(&pen, table[CODES + END]);
        put(&pen, 0u, (8u - pen.used % 8u) % 8u);
        for (uint byte = 0u; byte < 8u; byte++) /* Adler-32 is big-endian, and comes twice */
            put(&pen, (table[ADLER] >> (24u - byte % 4u * 8u)) & 255u, 8u);
    }
    flush(&pen);
}
