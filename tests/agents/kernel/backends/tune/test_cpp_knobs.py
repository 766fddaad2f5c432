from hyperloom.agents.kernel.backends.tune.cpp.knobs import settings_of
from hyperloom.parsing.cpp_outline import changed_beyond, functions_in

SOURCE = """
#define WARP_SIZE 64
#define TILE_ROWS 8
constexpr int kSharedThreads = 128;
constexpr int kVectorWidth = 4;
constexpr int kChunk = kVectorWidth * 2;
constexpr int kItems = 2;
constexpr int kStride = kItems * 2;
namespace ops {
template <typename T, T (*ACT)(const T&)>
__global__ void __launch_bounds__(256) act_kernel(T* x) {  // "{"
#if defined(USE_ROCM)
  if (WARP_SIZE > kSharedThreads) {
#else
  if (kItems) {
#endif
    for (int i = 0; i < TILE_ROWS; ++i) x[i] = ACT(x[i * kChunk]);
  }
  #pragma unroll
  for (int i = 0; i < 2; ++i) x[i] = 0;
}
__global__ void other_kernel(float* x) { x[kStride] = kSharedThreads; }
}
struct Act {
  static constexpr auto kernel = ops::act_kernel<float, silu>;
  static void run(float* x, int d) {
    dim3 block(std::min(d, 1024));
    launch(kernel, block, x);
  }
};
void run_other(float* x) { constexpr int kBlock = 64; ops::other_kernel<<<1, kBlock>>>(x); }
"""


def test_functions_are_found_among_templates_attributes_and_branches():
    found = [(each.name, each.is_kernel) for each in functions_in(SOURCE)]
    assert found == [("act_kernel", True), ("other_kernel", True), ("run", False), ("run_other", False)]


def test_only_what_no_other_kernel_reads_is_a_knob():
    found = {each.knob.name: each.shipped for each in settings_of({"a.cu": SOURCE}, "a.cu", "act_kernel")}
    assert found == {
        "TILE_ROWS": 8,
        "kVectorWidth": 4,
        "block@27": 1024,
        "launch_bounds@11": 0,
        "unroll@17": 0,
    }


def test_a_constant_that_another_file_reads_is_left_alone():
    texts = {"a.cu": SOURCE, "b.cu": "int rows() { return TILE_ROWS; }"}
    assert "TILE_ROWS" not in {each.knob.name for each in settings_of(texts, "a.cu", "act_kernel")}


def test_a_change_to_another_kernel_or_its_launch_is_named():
    def beyond(old, new):
        return [
            name
            for _, name in changed_beyond(
                {"a.cu": SOURCE}, {"a.cu": SOURCE.replace(old, new)}, ["act_kernel"]
            )
        ]

    assert beyond("x[kStride]", "x[0]") == ["other_kernel"]
    assert beyond("kBlock = 64", "kBlock = 32") == ["run_other"]
    assert beyond("1024", "512") == beyond("x[kStride] =", "x[kStride] /* same */ =") == []
