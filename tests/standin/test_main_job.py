"""The demo and the examples, on their real input."""

from tests import test_examples
from tests.kernels import test_main_job as under_the_interpreter

test_the_demo = under_the_interpreter.test_the_demo
test_the_graph_network = test_examples.test_the_graph_network_learns_cora
test_the_fourier_operator = test_examples.test_the_fourier_operator_learns_darcy_flow
test_the_co2_cycle = test_examples.test_co2_has_a_yearly_cycle
test_the_frame_stack = test_examples.test_clipping_removes_cosmic_rays_and_a_median_the_sky
test_the_conductivity = test_examples.test_the_conductivity_is_recovered
