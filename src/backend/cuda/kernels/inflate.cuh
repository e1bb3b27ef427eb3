// Decompresses one zlib stream with a whole block of threads.
//
// Deflate blocks are taken one after another. Within one, each thread decodes a span of bits from a
// guess, and then again from where the span before it ended, until no span's end moves. Huffman
// codes fall into step within a few symbols, so that takes a few turns. Threads then write a mark
// for each literal and for the first byte of each match. A second pass follows the marks.

// A mark of 0 continues a match. A mark up to this is a byte plus one. Any other is a distance plus
// this.
enum { LAST_BYTE_MARK = 256 };
// The marks are followed this many at a time.
enum { MARKS_PER_THREAD = 16, CHUNK = MARKS_PER_THREAD * THREADS };
// Spans have an odd number of words, so that threads start in different banks of shared memory.
enum { LEAST_SPAN_WORDS = 5, MOST_SPAN_WORDS = 21 };
enum { LITERAL_CODES = 288, DISTANCE_CODES = 32, LENGTH_CODES = 19, LOOKUP_BITS = 10 };

// Reads bits from the least significant up.
struct Bits {
    const u32* next;
    u64 buffer;
    u32 count, position;

    __device__ Bits(const u32* words, u32 bit)
        : next(words + bit / 32 + 1),
          buffer(words[bit / 32] >> bit % 32),
          count(32 - bit % 32),
          position(bit) {}

    __device__ u32 peek() {
        if (count < 32) buffer |= (u64)*next++ << count, count += 32;
        return buffer;
    }

    __device__ void skip(u32 bits) { buffer >>= bits, count -= bits, position += bits; }

    __device__ u32 take(u32 bits) {
        const u32 value = peek() & ((1u << bits) - 1);
        skip(bits);
        return value;
    }
};

enum Alphabet { LITERALS, DISTANCES, CODE_LENGTHS };
enum Kind { LITERAL, LENGTH, DISTANCE, END_OF_BLOCK, INVALID };

// What a code means: its base value (16 bits), above its kind (4), its own bits (4), and those
// together with its extra bits (8).
typedef u32 Meaning;

DEVICE Meaning meaning(u32 base, Kind kind, u32 extra_bits) {
    return base << 16 | kind << 12 | extra_bits;
}
DEVICE Meaning with_code_bits(Meaning m, u32 bits) { return m + (bits << 8 | bits); }
DEVICE u32 kind_of(Meaning m) { return m >> 12 & 15; }
DEVICE u32 bits_of(Meaning m) { return m & 255; }
DEVICE u32 value_of(Meaning m, u32 bits) {
    return (m >> 16) + ((bits & ((1u << bits_of(m)) - 1)) >> (m >> 8 & 15));
}

DEVICE Meaning meaning_of(Alphabet alphabet, u32 symbol) {
    if (alphabet == DISTANCES) {
        const u32 extra = max(symbol / 2, 1u) - 1;
        const u32 base = symbol < 2 ? symbol + 1 : ((2 + symbol % 2) << extra) + 1;
        return symbol < 30 ? meaning(base, DISTANCE, extra) : meaning(0, INVALID, 0);
    }
    if (alphabet == CODE_LENGTHS || symbol < 256) return meaning(symbol, LITERAL, 0);
    if (symbol == 256 || symbol > 285) return meaning(0, symbol == 256 ? END_OF_BLOCK : INVALID, 0);
    const u32 index = symbol - 257, extra = max(index / 4, 1u) - 1;
    if (symbol == 285) return meaning(258, LENGTH, 0);
    return meaning(index < 4 ? index + 3 : ((4 + index % 4) << extra) + 3, LENGTH, extra);
}

// A canonical Huffman code.
template <u32 SYMBOLS, u32 BITS>
struct Code {
    // By the next bits of the stream, or 0 if the code is longer than those.
    Meaning lookup[1 << BITS];
    // In the order of their codes.
    Meaning sorted[SYMBOLS];
    // For each length: the least 15 bits that start with no code of up to that length, how many
    // codes have it, and how many are shorter.
    u32 limits[16], counts[16], shorter[16];

    // Finds a code of `first` to `last` bits, or returns `otherwise`.
    __device__ __forceinline__ Meaning search(u32 bits, u32 first, u32 last,
                                              Meaning otherwise) const {
        const u32 code = __brev(bits) >> 17;
        u32 len = first;
#pragma unroll
        for (u32 other = first; other <= last; other++) len += code >= limits[other];
        if (len > last) return otherwise;
        return sorted[shorter[len] + ((code - limits[len - 1]) >> (15 - len))];
    }

    __device__ __forceinline__ Meaning find_long(u32 bits) const {
        return search(bits, BITS + 1, 15, with_code_bits(meaning(0, INVALID, 0), 1));
    }

    // All threads call this. Returns whether the lengths make a code that the host accepts too.
    __device__ __forceinline__ bool build(Alphabet alphabet, const u8* lengths, u32 count) {
        if (threadIdx.x < 16) counts[threadIdx.x] = 0;
        __syncthreads();
        for (u32 symbol = threadIdx.x; symbol < count; symbol += THREADS)
            if (lengths[symbol]) atomicAdd(counts + lengths[symbol], 1u);
        __syncthreads();
        if (threadIdx.x < 16) {
            u32 limit = 0, before = 0;
            for (u32 len = 1; len <= threadIdx.x; len++)
                limit += counts[len] << (15 - len), before += counts[len - 1];
            limits[threadIdx.x] = limit, shorter[threadIdx.x] = before;
        }
        __syncthreads();
        // A block with one distance, or none, has an incomplete code for them.
        const bool is_lone = limits[15] == limits[1] && counts[1] < 2 && alphabet == DISTANCES;
        if (limits[15] != 1 << 15 && !is_lone) return false;

        for (u32 symbol = threadIdx.x; symbol < count; symbol += THREADS) {
            const u32 len = lengths[symbol];
            if (len == 0) continue;
            u32 place = shorter[len];
#pragma unroll 8
            for (u32 earlier = 0; earlier < symbol; earlier++) place += lengths[earlier] == len;
            sorted[place] = with_code_bits(meaning_of(alphabet, symbol), len);
        }
        __syncthreads();
        for (u32 bits = threadIdx.x; bits < 1 << BITS; bits += THREADS)
            lookup[bits] = search(bits, 1, BITS, 0);
        __syncthreads();
        return true;
    }
};

// What decoding a span has found.
struct SpanResult {
    // The bit after its last symbol.
    u32 exit;
    // The bytes that it gives, up to its first symbol that ends the block or is invalid.
    u32 bytes;
    // The kind of that symbol, or 0 if there is none, and the bit after it.
    u32 stop_kind, stop_bit;
};

struct InflateShared {
    // They have the same type, so that a thread can choose between them without a branch.
    Code<LITERAL_CODES, LOOKUP_BITS> codes[2];
    Code<LENGTH_CODES, 7> code_lengths;
    u8 lengths[LITERAL_CODES + DISTANCE_CODES];
    u32 exits[THREADS];
    union {
        // The words of the spans. A match that starts in the last span can reach into four more.
        u32 window[MOST_SPAN_WORDS * THREADS + 4];
        // The chunk of marks that is being followed, with each thread's n-th in row n.
        u16 chunk[MARKS_PER_THREAD][THREADS];
    };
    // What one thread has found for all.
    u32 first_stop, next_bit, next_kind, checksums[2], of_warps[WARPS];
};

// Every thread has the same values in this, and so takes the same way through it.
struct Inflater {
    InflateShared& shared;
    const u32* words;
    // In bits. The end is that of the deflate blocks, before the checksum.
    u32 position, end;
    u16* marks;
    u32 written, plain_len;

    // Decodes the symbols that start from bit `entry` of the window to before `span_end`. If
    // WRITES, it writes their marks from `out` on, and ends at its stop. Otherwise it goes on past
    // a stop, which may be a wrong guess's. A whole warp calls this.
    template <bool WRITES>
    __device__ __forceinline__ SpanResult walk(u32 entry, u32 span_end, u32 out) const {
        SpanResult result = {};
        u32 bit = entry, bytes = 0, length = 0;
        // While `length` is not 0, it is waiting for its distance.
        while (any_in_warp(bit < span_end || length != 0)) {
            if (bit >= span_end && length == 0) continue;
            const u32 ahead =
                __funnelshift_r(shared.window[bit / 32], shared.window[bit / 32 + 1], bit);
            const auto& code = shared.codes[length != 0];
            Meaning found = code.lookup[ahead % (1 << LOOKUP_BITS)];
            if (found == 0) found = code.find_long(ahead);
            const u32 value = value_of(found, ahead);
            const bool reaches_too_far = WRITES && length != 0 && value > out + bytes;
            const u32 kind = reaches_too_far ? INVALID : kind_of(found);
            bit += bits_of(found);
            if (WRITES && (kind == LITERAL || kind == DISTANCE))
                marks[out + bytes] = value + (kind == LITERAL ? 1 : LAST_BYTE_MARK);
            if (kind >= END_OF_BLOCK && result.stop_kind == 0) {
                result = {0, bytes, kind, bit};
                if (WRITES) span_end = 0;
            }
            bytes += kind == LITERAL ? 1 : length;
            length = kind == LENGTH ? value : 0;
        }
        result.exit = bit;
        if (result.stop_kind == 0) result.bytes = bytes;
        return result;
    }

    // Decodes one span for each thread. Returns 0 if the deflate block goes on after them.
    __device__ __forceinline__ u32 decode_spans() {
        const u32 first_word = position / 32, word_count = (end + 31) / 32 - first_word;
        const u32 even_share = (word_count + THREADS - 1) / THREADS | 1;
        const u32 span_words = min(max(even_share, (u32)LEAST_SPAN_WORDS), (u32)MOST_SPAN_WORDS);
        __syncthreads();
#pragma unroll 4
        for (u32 i = threadIdx.x; i < min(span_words * THREADS, word_count) + 4; i += THREADS)
            shared.window[i] = words[first_word + i];
        if (threadIdx.x == 0) shared.first_stop = THREADS - 1;

        const u32 window_end = end - 32 * first_word, span_start = 32 * span_words * threadIdx.x;
        const u32 span_end = min(span_start + 32 * span_words, window_end);
        const bool follows_another = threadIdx.x > 0 && span_start < window_end;
        u32 entry = threadIdx.x == 0 ? position % 32 : span_start;
        SpanResult result;
        // Each turn settles at least one more span.
        for (bool has_moved = true; __syncthreads_or(has_moved);) {
            const SpanResult again = walk<false>(entry, has_moved ? span_end : 0, 0);
            if (has_moved) result = again;
            shared.exits[threadIdx.x] = result.exit;
            __syncthreads();
            has_moved = follows_another && shared.exits[threadIdx.x - 1] != entry;
            if (has_moved) entry = shared.exits[threadIdx.x - 1];
        }
        if (result.stop_kind != 0) atomicMin(&shared.first_stop, threadIdx.x);
        __syncthreads();
        const u32 last = shared.first_stop;
        const bool counts = threadIdx.x <= last;
        const u32 out = block_sum_before(counts ? result.bytes : 0, written);
        if (written > plain_len) return INVALID;

        result = walk<true>(entry, counts ? span_end : 0, out);
        if (threadIdx.x == last) {
            shared.next_kind = result.stop_kind;
            shared.next_bit = result.stop_kind == 0 ? result.exit : result.stop_bit;
        }
        if (__syncthreads_or(result.stop_kind == INVALID)) return INVALID;
        position = 32 * first_word + shared.next_bit;
        return position > end ? INVALID : shared.next_kind;
    }

    // One thread reads the lengths of a dynamic block's codes. Returns the bit after them, or past
    // the end if they are wrong.
    __device__ __forceinline__ u32 read_lengths(u32 count) const {
        Bits bits(words, position);
        for (u32 done = 0; done < count && bits.position <= end;) {
            const Meaning found = shared.code_lengths.lookup[bits.peek() % (1 << 7)];
            const u32 symbol = found >> 16;
            bits.skip(bits_of(found));
            if (symbol < 16) {
                shared.lengths[done++] = symbol;
                continue;
            }
            const u32 run = symbol == 18 ? 11 + bits.take(7) : 3 + bits.take(symbol == 16 ? 2 : 3);
            if (done + run > count || (symbol == 16 && done == 0)) return end + 1;
            const u32 len = symbol == 16 ? shared.lengths[done - 1] : 0;
            for (u32 i = 0; i < run; i++) shared.lengths[done++] = len;
        }
        return bits.position;
    }

    __device__ __forceinline__ bool read_codes(bool is_dynamic) {
        u32 literals = LITERAL_CODES, distances = DISTANCE_CODES;
        if (is_dynamic) {
            Bits bits(words, position);
            literals = 257 + bits.take(5), distances = 1 + bits.take(5);
            const u32 given = 4 + bits.take(4), own = threadIdx.x;
            position = bits.position + 3 * given;
            if (literals > 286 || distances > 30 || position > end) return false;
            if (own < LENGTH_CODES) {
                // They come in the order 16, 17, 18, 0, 8, 7, 9, 6, 10, 5 and so on.
                const u32 symbol = own < 3    ? 16 + own
                                   : own == 3 ? 0
                                   : own % 2  ? 9 - own / 2
                                              : 6 + own / 2;
                shared.lengths[symbol] =
                    own < given ? Bits(words, bits.position + 3 * own).take(3) : 0;
            }
            if (!shared.code_lengths.build(CODE_LENGTHS, shared.lengths, LENGTH_CODES))
                return false;
            if (threadIdx.x == 0) shared.next_bit = read_lengths(literals + distances);
            __syncthreads();
            position = shared.next_bit;
            if (position > end) return false;
        } else {
            for (u32 i = threadIdx.x; i < literals + distances; i += THREADS)
                shared.lengths[i] = i < 144 ? 8 : i < 256 ? 9 : i < 280 ? 7 : i < literals ? 8 : 5;
        }
        return shared.codes[0].build(LITERALS, shared.lengths, literals) &&
               shared.codes[1].build(DISTANCES, shared.lengths + literals, distances);
    }

    __device__ __forceinline__ bool copy_stored_block() {
        const u8* const bytes = reinterpret_cast<const u8*>(words) + (position + 7) / 8;
        const u32 len = bytes[0] | bytes[1] << 8, complement = bytes[2] | bytes[3] << 8;
        position = ((position + 7) / 8 + 4 + len) * 8;
        if ((len ^ complement) != 0xffff || position > end || written + len > plain_len)
            return false;
        for (u32 i = threadIdx.x; i < len; i += THREADS) marks[written + i] = bytes[4 + i] + 1;
        written += len;
        return true;
    }

    // Returns whether the blocks are sound, and give exactly the bytes expected.
    __device__ __forceinline__ bool write_marks() {
        for (u32 i = 8 * threadIdx.x; i < plain_len; i += 8 * THREADS)
            *reinterpret_cast<uint4*>(marks + i) = {};
        // A block takes microseconds however short it is, so a stream of very many is left to the
        // host.
        u32 blocks_left = 64 + (end - position) / 2048;
        for (bool is_last = false; !is_last;) {
            if (position + 3 > end || blocks_left-- == 0) return false;
            const u32 header = Bits(words, position).take(3), type = header >> 1;
            position += 3, is_last = header & 1;
            __syncthreads();
            if (type == 0) {
                if (!copy_stored_block()) return false;
                continue;
            }
            if (type == 3 || !read_codes(type == 2)) return false;
            u32 kind = 0;
            while (kind == 0 && position < end) kind = decode_spans();
            if (kind != END_OF_BLOCK) return false;
        }
        return written == plain_len && position + 8 > end;
    }

    // The last mark that is not 0 among those of earlier threads and chunks. `carried` has that of
    // the earlier chunks, and becomes that of this one too.
    __device__ __forceinline__ u32 mark_before(u32 own_last, u32& carried) const {
        // With the thread's number above it, the last is the greatest.
        u32 through = own_last ? (threadIdx.x + 1) << 16 | own_last : 0;
#pragma unroll
        for (u32 distance = 1; distance < 32; distance *= 2)
            through = max(through, __shfl_up_sync(~0u, through, distance));
        const u32 in_warp = __shfl_up_sync(~0u, through, 1);
        if (threadIdx.x % 32 == 31) shared.of_warps[threadIdx.x / 32] = through;
        __syncthreads();
        u32 before = max(carried, threadIdx.x % 32 ? in_warp : 0);
#pragma unroll
        for (u32 warp = 0; warp < WARPS; warp++) {
            carried = max(carried, shared.of_warps[warp]);
            if (warp < threadIdx.x / 32) before = max(before, shared.of_warps[warp]);
        }
        carried %= 1 << 16;
        return before % (1 << 16);
    }

    // Turns a thread's marks into bytes plus one.
    __device__ __forceinline__ void resolve(u32 (&own)[MARKS_PER_THREAD],
                                            const u8* chunk_start) const {
        const u32 first = MARKS_PER_THREAD * threadIdx.x;
        volatile auto& chunk = shared.chunk;
        // Bytes of earlier chunks are final.
#pragma unroll
        for (u32 n = 0; n < MARKS_PER_THREAD; n++)
            if (own[n] > LAST_BYTE_MARK + first + n)
                own[n] = 1 + chunk_start[(int)(first + n + LAST_BYTE_MARK - own[n])];
        bool has_matches = false;
#pragma unroll
        for (u32 n = 0; n < MARKS_PER_THREAD; n++)
            chunk[n][threadIdx.x] = own[n], has_matches |= own[n] > LAST_BYTE_MARK;
        __syncthreads();
        // The rest point within the chunk. Any value that a mark has had is true, so warps need not
        // wait for each other, and each jump that one stores shortens the way for the others.
        while (any_in_warp(has_matches)) {
            u32 there[MARKS_PER_THREAD];
#pragma unroll
            for (u32 n = 0; n < MARKS_PER_THREAD; n++) {
                const u32 at = first + n + LAST_BYTE_MARK - own[n];
                if (own[n] > LAST_BYTE_MARK)
                    there[n] = chunk[at % MARKS_PER_THREAD][at / MARKS_PER_THREAD];
            }
            has_matches = false;
#pragma unroll
            for (u32 n = 0; n < MARKS_PER_THREAD; n++) {
                if (own[n] <= LAST_BYTE_MARK) continue;
                own[n] = there[n] <= LAST_BYTE_MARK ? there[n] : there[n] + own[n] - LAST_BYTE_MARK;
                chunk[n][threadIdx.x] = own[n];
                has_matches |= own[n] > LAST_BYTE_MARK;
            }
        }
    }

    // Follows the marks, and returns the Adler-32 checksum of the bytes. `plain` may start CHUNK
    // bytes before the marks, since it then overwrites only those that have been read.
    __device__ __forceinline__ u32 follow_marks(u8* plain) const {
        enum { MODULUS = 65521 };
        const auto load = [&](u32 at) {
            return at < plain_len ? *reinterpret_cast<uint4*>(marks + at) : uint4{};
        };
        u32 at = MARKS_PER_THREAD * threadIdx.x, carried = 0, sum = 0;
        u64 weighted = 0;
        if (threadIdx.x < 2) shared.checksums[threadIdx.x] = 0;
        __syncthreads();
        uint4 low = load(at), high = load(at + 8);
        for (u32 start = 0; start < plain_len; start += CHUNK, at += CHUNK) {
            const u32 pairs[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
            low = load(at + CHUNK), high = load(at + CHUNK + 8);
            u32 own[MARKS_PER_THREAD], last = 0;
#pragma unroll
            for (u32 n = 0; n < MARKS_PER_THREAD; n++) {
                own[n] = pairs[n / 2] >> n % 2 * 16 & 0xffff;
                last = own[n] ? own[n] : last;
            }
            last = mark_before(last, carried);
#pragma unroll
            for (u32 n = 0; n < MARKS_PER_THREAD; n++) {
                last = own[n] ? own[n] : last;
                own[n] = at + n < plain_len ? last : 1;
            }
            resolve(own, plain + start);

            u32 packed[4] = {}, own_sum = 0, own_weighted = 0;
#pragma unroll
            for (u32 n = 0; n < MARKS_PER_THREAD; n++) {
                packed[n / 4] |= (own[n] - 1) << n % 4 * 8;
                own_sum += own[n] - 1, own_weighted += n * (own[n] - 1);
            }
            if (at < plain_len)
                *reinterpret_cast<uint4*>(plain + at) = {packed[0], packed[1], packed[2],
                                                         packed[3]};
            sum += own_sum, weighted += (u64)own_sum * (plain_len - at) - own_weighted;
        }
        atomicAdd(shared.checksums, sum % MODULUS);
        atomicAdd(shared.checksums + 1, (u32)(weighted % MODULUS));
        __syncthreads();
        return (shared.checksums[0] + 1) % MODULUS | (shared.checksums[1] + plain_len) % MODULUS
                                                         << 16;
    }
};

// Inflates the `len` bytes at `offset` from `words` to the first `plain_len` bytes of `out`, which
// has room for twice as many and a CHUNK. Returns whether the stream is sound, checksum included.
DEVICE bool inflate(const u32* words, u32 offset, u32 len, u8* out, u32 plain_len) {
    __shared__ InflateShared shared;
    if (len < 7) return false;
    const u8 *header = reinterpret_cast<const u8*>(words) + offset, *trailer = header + len - 4;
    const bool is_deflate = (header[0] & 0x8f) == 8 && (header[0] << 8 | header[1]) % 31 == 0;
    const bool needs_dictionary = header[1] & 32;
    Inflater inflater = {shared,
                         words,
                         8 * (offset + 2),
                         8 * (offset + len - 4),
                         reinterpret_cast<u16*>(out + CHUNK),
                         0,
                         plain_len};
    if (!is_deflate || needs_dictionary || !inflater.write_marks()) return false;
    const u32 checksum = (u32)trailer[0] << 24 | trailer[1] << 16 | trailer[2] << 8 | trailer[3];
    return inflater.follow_marks(out) == checksum;
}
