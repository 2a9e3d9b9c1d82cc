// The rebound event loop in CUDA, with each person's own rate and growth. Prints paths/s and the mean day.
#include <cstdio>
#include <cstdlib>
#include <curand_kernel.h>
#include <vector>

__global__ void follow(const float *rates, const float *growths, float *days, int count, float level) {
  int thread = blockIdx.x * blockDim.x + threadIdx.x;
  curandStatePhilox4_32_10_t state;
  curand_init(1, thread, 0, &state);
  for (int person = thread; person < count; person += gridDim.x * blockDim.x) {
    float gap = 1 / rates[person], growth = growths[person], age = 0, total = 1;
    float first = -logf(curand_uniform(&state)) * gap;
    while (true) {
      float later = age - logf(curand_uniform(&state)) * gap, weight = expf(-growth * later);
      if (total >= level * weight) break;
      age = later;
      total += weight;
    }
    days[person] = first + fmaxf(age, logf(level / total) / growth);
  }
}

int main(int, char **arguments) {
  const int count = 1 << 26, repeats = 10;
  std::vector<float> host(count, atof(arguments[1]));
  float *rates, *growths, *days, milliseconds;
  for (float **array : {&rates, &growths, &days}) cudaMalloc(array, count * sizeof(float));
  cudaMemcpy(rates, host.data(), count * sizeof(float), cudaMemcpyHostToDevice);
  host.assign(count, 0.5f);
  cudaMemcpy(growths, host.data(), count * sizeof(float), cudaMemcpyHostToDevice);
  cudaEvent_t start, stop;
  cudaEventCreate(&start);
  cudaEventCreate(&stop);
  for (int run = -1; run < repeats; run++) {
    if (run == 0) cudaEventRecord(start);
    follow<<<4096, 256>>>(rates, growths, days, count, 500);
  }
  cudaEventRecord(stop);
  if (cudaMemcpy(host.data(), days, count * sizeof(float), cudaMemcpyDeviceToHost) != cudaSuccess) return 1;
  cudaEventElapsedTime(&milliseconds, start, stop);
  double sum = 0;
  for (float day : host) sum += day;
  printf("%g %g\n", 1e3 * count * repeats / milliseconds, sum / count);
}
