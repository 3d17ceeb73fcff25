#include "decoder/format/usual_words.h"

#include <immintrin.h>
#include <pthread.h>

#include "decoder/flow/block_log_record.h"
#include "decoder/format/block_chunk.h"
#include "decoder/format/varint.h"

#define WITH_AVX2 __attribute__((target("avx2,popcnt")))
#define LANES 8
#define IN_EACH_LANE __attribute__((vector_size(LANES * sizeof(uint32_t))))
/* The kind of a word shows in its top byte. */
#define TOP_SHIFT 24
#define TOP_LEAVE (record_head(RECORD_LEAVE) >> TOP_SHIFT)
#define TOP_TIME (record_head(RECORD_TIME) >> TOP_SHIFT)
#define TOP_MORE (RECORD_MORE >> TOP_SHIFT)
#define TIME_BITS_MASK 0xffffff
#define TWO_BYTE_LIMIT (1 << 14)

/* Returns the second word of a TIME, without the bits that it has of the time's low half. */
static uint32_t high_word(uint32_t high)
{
	return high == USUAL_NO_TIMES ? UINT32_MAX : RECORD_MORE | high << 8;
}

/* Takes back the words from the last ENTER before `taken` on, since its time may be still to come.
 * Returns where that ENTER is. */
static size_t take_back(const uint32_t *words, size_t taken, struct usual_split *out)
{
	while (taken--) {
		uint32_t top = words[taken] >> TOP_SHIFT;
		out->time_count -= top == TOP_TIME;
		out->word_count -= top != TOP_TIME && top != TOP_MORE;
		if (words[taken] < RECORD_HEAD)
			return taken;
	}
	return 0;
}

static size_t split_plain(const uint32_t *words, size_t count, uint32_t high,
			  struct usual_split *result)
{
	struct usual_split out = {result->words, result->times};
	size_t i = 0;
	while (i + 2 < count) {
		uint32_t word = words[i];
		if (word >= STORED_TIMED && (!i || word >> TOP_SHIFT != TOP_LEAVE))
			break;
		bool timed = word < STORED_TIMED && words[i + 1] >> TOP_SHIFT == TOP_TIME &&
			     (words[i + 2] & ~0xff) == high_word(high);
		out.words[out.word_count++] = word | timed * STORED_TIMED;
		out.times[out.time_count] = (words[i + 1] & TIME_BITS_MASK) | words[i + 2]
										      << TOP_SHIFT;
		out.time_count += timed;
		i += timed ? 3 : 1;
	}
	*result = out;
	return take_back(words, i, result);
}

static size_t renumber_plain(uint32_t *words, size_t count, const uint32_t *numbers, size_t known)
{
	for (size_t i = 0; i < count; i++) {
		if (words[i] >= RECORD_HEAD)
			continue;
		path_id id = block_log_entered(words[i] & ~STORED_TIMED);
		if (id >= known || !numbers[id])
			return i;
		words[i] = numbers[id] << 1 | (words[i] & (STORED_TIMED | 1));
	}
	return count;
}

static uint8_t *put_times_plain(uint8_t *out, uint32_t *times, size_t count)
{
	for (uint32_t *time = times; time < times + count; time++) {
		*time = MAX(*time, time[-1]);
		out = varint_put(out, *time - time[-1]);
	}
	return out;
}

const struct usual_loops usual_loops_plain = {split_plain, renumber_plain, put_times_plain};

/* For each mask of lanes, these give the order that packs the marked lanes together, and the order
 * that packs 16-bit lanes so that only the marked ones keep their second byte. */
static struct {
	_Alignas(32) uint32_t lanes[1 << LANES][LANES];
	uint8_t bytes[1 << LANES][2 * LANES];
} packing;

static void make_packing(void)
{
	for (unsigned mask = 0; mask < 1 << LANES; mask++) {
		unsigned lanes = 0, bytes = 0;
		for (unsigned lane = 0; lane < LANES; lane++) {
			packing.bytes[mask][bytes++] = 2 * lane;
			if (mask >> lane & 1) {
				packing.bytes[mask][bytes++] = 2 * lane + 1;
				packing.lanes[mask][lanes++] = lane;
			}
		}
	}
}

typedef uint32_t IN_EACH_LANE lanes;
typedef int32_t IN_EACH_LANE signed_lanes;

static inline WITH_AVX2 lanes load(const uint32_t *words)
{
	return (lanes)_mm256_loadu_si256((const __m256i *)words);
}

/* Returns the top bit of each lane. */
static inline WITH_AVX2 unsigned top_bits(lanes values)
{
	return _mm256_movemask_ps((__m256)values);
}

/* Stores the lanes that `mask` marks, and returns the end of them. */
static inline WITH_AVX2 uint32_t *pack(uint32_t *out, lanes values, unsigned mask)
{
	_mm256_storeu_si256(
		(__m256i *)out,
		_mm256_permutevar8x32_epi32((__m256i)values, (__m256i)load(packing.lanes[mask])));
	return out + __builtin_popcount(mask);
}

static WITH_AVX2 size_t split_avx2(const uint32_t *words, size_t count, uint32_t high,
				   struct usual_split *result)
{
	result->word_count = result->time_count = 0;
	if (count < LANES + 2 || words[0] >= STORED_TIMED)
		return 0;
	uint32_t *out = result->words, *times = result->times;
	*out++ = words[0] | (words[1] >> TOP_SHIFT == TOP_TIME) * STORED_TIMED;
	const uint32_t wanted_high = high_word(high);
	size_t i = 1;
	for (; i + LANES < count; i += LANES) {
		lanes before = load(words + i - 1), word = load(words + i),
		      next = load(words + i + 1);
		lanes top = word >> TOP_SHIFT;
		lanes is_time = (lanes)(top == TOP_TIME), is_more = (lanes)(top == TOP_MORE);
		/* A lane is usual if the top bit of any of these is set. */
		lanes as_enter = ~(word | word << 1);
		lanes as_leave = (lanes)(top == TOP_LEAVE);
		lanes as_time = is_time & ~before & (lanes)((next & ~0xffU) == wanted_high);
		lanes as_more = is_more & (lanes)(before >> TOP_SHIFT == TOP_TIME);
		if (top_bits(as_enter | as_leave | as_time | as_more) != (1 << LANES) - 1)
			break;
		lanes timed = (lanes)(next >> TOP_SHIFT == TOP_TIME) & STORED_TIMED;
		out = pack(out, word | timed, top_bits(as_enter | as_leave));
		times = pack(times, (word & TIME_BITS_MASK) | next << TOP_SHIFT, top_bits(is_time));
	}
	result->word_count = out - result->words;
	result->time_count = times - result->times;
	return take_back(words, i, result);
}

static WITH_AVX2 size_t renumber_avx2(uint32_t *words, size_t count, const uint32_t *numbers,
				      size_t known)
{
	size_t i = 0;
	for (; i + LANES <= count && known; i += LANES) {
		lanes word = load(words + i);
		lanes is_leave = (lanes)((signed_lanes)word < 0);
		lanes id = (word & ~is_leave & ~STORED_TIMED) >> 1;
		if (top_bits((uint32_t)(known - 1) - id))
			break;
		lanes number = (lanes)_mm256_i32gather_epi32((const int *)numbers, (__m256i)id,
							     sizeof(*numbers));
		if (top_bits((lanes)(number == 0) & ~is_leave))
			break;
		_mm256_storeu_si256(
			(__m256i *)(words + i),
			(__m256i)(number << 1 | (word & (is_leave | STORED_TIMED | 1))));
	}
	return i + renumber_plain(words + i, MIN(count - i, LANES), numbers, known);
}

static WITH_AVX2 uint8_t *put_times_avx2(uint8_t *out, uint32_t *times, size_t count)
{
	size_t i = 0;
	for (; i + LANES <= count; i += LANES) {
		lanes time = load(times + i), before = load(times + i - 1), ticks = time - before;
		if (top_bits((lanes)(ticks >= TWO_BYTE_LIMIT) | (lanes)(time < before))) {
			out = put_times_plain(out, times + i, LANES);
			continue;
		}
		lanes wide = (lanes)((signed_lanes)ticks > 0x7f);
		__m256i varints = (__m256i)(ticks + (ticks & ~0x7fU) + (wide & 0x80));
		__m128i halves = _mm_packus_epi32(_mm256_castsi256_si128(varints),
						  _mm256_extracti128_si256(varints, 1));
		unsigned mask = top_bits(wide);
		_mm_storeu_si128((__m128i *)out,
				 _mm_shuffle_epi8(halves, *(const __m128i *)packing.bytes[mask]));
		out += LANES + __builtin_popcount(mask);
	}
	return put_times_plain(out, times + i, count - i);
}

const struct usual_loops *usual_loops_best(void)
{
	static const struct usual_loops avx2 = {split_avx2, renumber_avx2, put_times_avx2};
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	if (!__builtin_cpu_supports("avx2"))
		return &usual_loops_plain;
	pthread_once(&once, make_packing);
	return &avx2;
}
