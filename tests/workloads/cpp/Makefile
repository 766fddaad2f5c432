# It knows nothing of the header, as many do not.
CXXFLAGS = -O1 -fPIC -std=c++20 -Icsrc/include $(FLAGS)
COMMON = csrc/kernel.o csrc/last.o

scaling.so: $(COMMON) csrc/module.o
	$(CXX) -shared $^ -o $@

operators.so: $(COMMON) csrc/operators.o
	$(CXX) -shared $^ $(LIBRARIES) -o $@
